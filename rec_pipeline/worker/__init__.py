"""The entry points of a rank and of a cluster's node."""
