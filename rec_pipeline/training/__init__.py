"""The training loop, and the interface that a task implements for it."""
