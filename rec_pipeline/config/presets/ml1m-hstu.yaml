# HSTU under the protocol of the papers on MovieLens 1M, which ask at the target's own time.
split:
  kind: leave_one_out
model:
  kind: hstu
  width: 64
  blocks: 2
  length: 200
  loss:
    negatives: 256
train:
  epochs: 60
  batch_size: 64
  window: random
  validate_every_epochs: 10
  optimizer:
    rate: 0.004
  table_optimizer:
    rate: 0.06
  schedule:
    kind: linear
    warmup_steps: 50
evaluation:
  request_time: target
