"""Files on a disk or in a bucket, and the versioned artifacts made of them."""
