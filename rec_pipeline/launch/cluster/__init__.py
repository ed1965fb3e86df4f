"""Running a job on the nodes of a cluster, which share nothing with this machine but the store."""
