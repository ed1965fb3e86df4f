"""`rec_pipeline.fit`: the steps of a night in the caller's process, from frames."""
