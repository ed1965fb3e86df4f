# Dagster's instance settings for rec-pipeline. They are copied to a DAGSTER_HOME that has none.
telemetry:
  enabled: false
nux:
  enabled: false

# One run that trains at a time, in the order of submission. That also keeps a backfill's dates in order.
concurrency:
  pools:
    granularity: run
    default_limit: 1

# A run whose process has died is marked as failed, which frees its place in the pool.
run_launcher:
  module: rec_pipeline_resources.liveness
  class: WatchedRunLauncher
run_monitoring:
  enabled: true
  poll_interval_seconds: 10
  start_timeout_seconds: 300
  cancel_timeout_seconds: 60

# Such a run is started again, and goes on from its snapshot. For failed training there is compute.retries.
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false
