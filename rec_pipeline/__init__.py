"""Turns event logs into a promoted, servable recommender."""
