# The workspace of `rec-pipeline ui`.
load_from:
  - python_module:
      module_name: rec_pipeline_assets.definitions
      # Dagster stores the state of schedules and sensors under this name, so it must not change.
      location_name: assets.definitions
