"""The bundle, and recommending from it."""
