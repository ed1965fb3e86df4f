# HLLM with two towers of 1.1 billion parameters, on 8 GPUs of 80 GB.
# This has not been run: the sizes and rates are a starting point, not measured settings.
store: gs://models/shop
data:
  events: gs://logs/events
  items: gs://logs/items.parquet
features:
  text: [title, brand, description]
  max_tokens: 256
model:
  kind: hllm
  width: 2048
  length: 50
  dropout: 0
  item_tower:
    backbone: TinyLlama/TinyLlama-1.1B-intermediate-step-1431k-3T
    tuning: full
  user_tower:
    backbone: TinyLlama/TinyLlama-1.1B-intermediate-step-1431k-3T
    tuning: full
  loss:
    negatives: 1024
train:
  epochs: 5
  batch_size: 64
  clip_norm: 1
  optimizer: {rate: 0.0001, weight_decay: 0.01}
  groups:
    - {prefix: log_scale, weight_decay: 0}
  schedule: {kind: cosine, warmup_steps: 500}
  validate_every_steps: 2000
compute:
  ranks: 8
  strategy: deepspeed
  deepspeed: {stage: 3}
  activation_checkpointing: true
  loader_workers: 2
  stop_grace: 300
