store: data/groceries/store
data:
  events: data/groceries/events
  first_date: 2024-04-01
model: {width: 16, blocks: 1, length: 16}
train: {epochs: 3}
recommend:
  sources: [model, trending, co_occurrence, replenishment]  # The last is src/my_shop/replenishment.py.
