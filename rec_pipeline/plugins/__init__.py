"""What a user's own `source` or sequence `encoder` is written with. Both modules are public."""
