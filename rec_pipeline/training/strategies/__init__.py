"""Strategies for distributing a model's dense part over the ranks. The model knows nothing of them."""
