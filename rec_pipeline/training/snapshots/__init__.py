"""Saving and resuming unfinished training."""
