# SASRec over ids and title vectors, under the protocol of the papers on Amazon Beauty.
split:
  kind: leave_one_out
model:
  width: 64
  blocks: 1
  length: 50
  expansion: 1
  dropout: 0.3
  items:
    kind: ids_and_features
    id_dropout: 0.2
  loss:
    negatives: 1024
train:
  epochs: 50
  batch_size: 256
  validate_every_epochs: 10
  optimizer:
    rate: 0.004
  table_optimizer:
    rate: 0.06
  schedule:
    kind: linear
    warmup_steps: 50
