# The network of beauty-sasrec, blended with counts. Given data.items, the blend reads the titles too.
split:
  kind: leave_one_out
model:
  width: 128
  blocks: 1
  length: 50
  expansion: 1
  dropout: 0.4
  loss:
    negatives: 1024
train:
  epochs: 40
  batch_size: 512
  validate_every_epochs: 10
  optimizer:
    rate: 0.004
  table_optimizer:
    rate: 0.2
  schedule:
    kind: linear
    warmup_steps: 30
recommend:
  sources: [all]
