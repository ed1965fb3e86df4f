"""What runs inside a rank. `rec_pipeline.worker` is its entry point."""
