"""Ranks, metrics, intervals, baselines and the gate."""
