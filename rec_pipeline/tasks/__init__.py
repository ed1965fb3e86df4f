"""What is learned. Each task brings its models, batches, losses and scoring."""
