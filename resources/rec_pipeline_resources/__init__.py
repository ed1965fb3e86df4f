"""Dagster resources: the project, its store, its lists and the launcher of ranks."""
