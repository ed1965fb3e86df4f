"""What is known of items besides their events, made ready for a model."""
