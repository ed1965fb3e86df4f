#!/bin/sh
# The batch script of every Slurm job. It runs its arguments once on each node.

# On pre-emption the shell stays until the nodes have saved.
trap : TERM

# srun does not inherit --cpus-per-task in all releases.
{ errors=$(srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 "$@" 2>&1 >&3); } 3>&1 && exit
status=$?

# A node that cannot start cannot write to the store either. The job's comment reaches the launcher.
printf '%s\n' "$errors" >&2
scontrol update JobId="$SLURM_JOB_ID" Comment="stderr: $(printf %s "$errors" | tail -c 900)"
exit $status
