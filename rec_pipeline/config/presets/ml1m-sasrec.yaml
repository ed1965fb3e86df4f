# SASRec for long histories, under the protocol of the papers on MovieLens 1M.
split:
  kind: leave_one_out
model:
  width: 64
  blocks: 2
  length: 200
train:
  epochs: 100
