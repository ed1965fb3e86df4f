"""One package for each task. Shared code is handed them through `registry`, and imports none."""
