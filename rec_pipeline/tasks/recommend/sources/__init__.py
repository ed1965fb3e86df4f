"""Where a policy's candidates come from."""
