"""Dagster loads every module and `defs.yaml` in this folder."""
