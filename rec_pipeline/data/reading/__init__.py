"""Files as people export them, as batches of named columns. Nothing here knows what an event is."""
