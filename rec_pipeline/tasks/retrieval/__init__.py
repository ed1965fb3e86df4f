"""Retrieval: the next item from a history."""
