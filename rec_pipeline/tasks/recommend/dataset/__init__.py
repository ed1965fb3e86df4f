"""The stages that turn events into a dataset, in memory that does not grow with the number of events."""
