type: rec_pipeline_assets.RecPipelineComponent

attributes:
  file: "{{ context.project_root }}/groceries.yaml"
  key_prefix: groceries
  upstream:
    - warehouse/orders
