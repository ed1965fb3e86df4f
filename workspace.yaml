load_from:
  - python_module:
      module_name: rec_pipeline_assets.definitions
      location_name: rec-pipeline
