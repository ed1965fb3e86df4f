"""What became of published lists: their scores on the events that came afterwards, and their lift."""
