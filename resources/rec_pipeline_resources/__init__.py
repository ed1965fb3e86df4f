"""Dagster resources: the project, its store and the launcher of ranks."""
