store: data/outlet/store
data:
  events: data/outlet/events
  first_date: 2024-04-01
model: {width: 16, blocks: 1, length: 16}
train: {epochs: 3}
