"""Dagster homes of 0.1.0 name this module, so `dagster dev` in a checkout needs it. The wheel omits it."""

from rec_pipeline_resources.liveness import WatchedRunLauncher as WatchedRunLauncher
