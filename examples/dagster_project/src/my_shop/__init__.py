"""A Dagster project with two recommenders, on synthetic data."""
