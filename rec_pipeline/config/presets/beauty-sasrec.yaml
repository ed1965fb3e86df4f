# SASRec for short histories, under the protocol of the papers on Amazon Beauty.
split:
  kind: leave_one_out
model:
  width: 64
  blocks: 1
  length: 50
  dropout: 0.4
train:
  epochs: 60
