"""The `rec-pipeline` command."""
