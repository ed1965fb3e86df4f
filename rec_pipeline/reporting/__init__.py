"""The report: one HTML page about an evaluation, which needs no other file and runs no script."""
