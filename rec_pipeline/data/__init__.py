"""From source files to the batches that ranks train on."""
