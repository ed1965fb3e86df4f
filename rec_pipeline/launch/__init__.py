"""Starting ranks with torchrun, Slurm or Kubernetes, and what each rank runs."""
