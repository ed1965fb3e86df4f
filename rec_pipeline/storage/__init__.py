"""Files on any fsspec file system, and the versioned artifacts made of them."""
