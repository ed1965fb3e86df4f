# The network of ml1m-sasrec, blended with counts. Neither reads any time.
split:
  kind: leave_one_out
model:
  width: 64
  blocks: 2
  length: 200
  expansion: 1
  dropout: 0.1
  similarity:
    kind: cosine
    scale: 16
  loss:
    negatives: 512
    sampling: popularity
train:
  epochs: 100
  batch_size: 128
  window: random
  validate_every_epochs: 10
  optimizer:
    rate: 0.006
  table_optimizer:
    rate: 0.12
  schedule:
    kind: linear
    warmup_steps: 50
recommend:
  sources: [all]
