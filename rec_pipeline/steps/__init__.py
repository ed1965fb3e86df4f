"""One function for each asset: work out the version, then reuse the artifact or make it."""
