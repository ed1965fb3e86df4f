"""Saving unfinished training, and taking it up again."""
