# SASRec over ids and titles, under the protocol of the papers on Amazon Beauty.
split:
  kind: leave_one_out
features:
  words: true
  category_buckets: 8192
model:
  width: 256
  blocks: 1
  length: 20
  expansion: 1
  dropout: 0.4
  items:
    kind: ids_and_features
    id_dropout: 0.5
  similarity:
    scale: 12
  loss:
    negatives: 1024
train:
  epochs: 25
  batch_size: 256
  validate_every_epochs: 5
  optimizer:
    rate: 0.002
  table_optimizer:
    rate: 0.06
  schedule:
    kind: linear
    warmup_steps: 50
