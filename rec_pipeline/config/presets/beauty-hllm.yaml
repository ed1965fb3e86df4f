# HLLM small enough for a CPU: both towers are the first layer of MiniLM, and train whole.
split:
  kind: leave_one_out
features:
  max_tokens: 32
model:
  kind: hllm
  width: 256
  length: 20
  dropout: 0.2
  item_tower:
    backbone: sentence-transformers/all-MiniLM-L6-v2
    layers: 1
    tuning: full
    pooling: mean
    instruction: ""
  user_tower:
    backbone: sentence-transformers/all-MiniLM-L6-v2
    layers: 1
    tuning: full
  loss:
    sampling: in_batch
    negatives: 2048
train:
  epochs: 2
  batch_size: 256
  validate_every_epochs: 2
  optimizer:
    rate: 0.001
  groups:
    - {prefix: items.tower.backbone.embeddings.word_embeddings, rate_multiplier: 4}
  schedule:
    kind: linear
    warmup_steps: 20
