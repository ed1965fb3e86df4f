"""Figures about a training run, for TensorBoard, W&B and MLflow."""
