"""A submission to Slurm, through its commands. Settings are their arguments, and never enter the script."""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib import resources
from typing import Any

from rec_pipeline.config.launchers import SlurmLauncher
from rec_pipeline.config.placement import Placement
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.launch.cluster.submission import Status, cores_per_node, node_command

_COMMAND_SECONDS = 60
_PHASES: dict[str, Any] = {
    **dict.fromkeys(("PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "TIMEOUT"), "interrupted"),
    **dict.fromkeys(("COMPLETED", "FAILED", "DEADLINE"), "ended"),
    "CANCELLED": "cancelled",
    "OUT_OF_MEMORY": "out_of_memory",
}
_TRANSIENT = (
    "Unable to contact",
    "timed out",
    "temporarily",
    "try again",
    "Connection re",
    "Zero Bytes",
    "standby",
)
_NOT_INHERITED = ("SLURM_", "SQUEUE_", "SCANCEL_", "CUDA_VISIBLE_DEVICES")
"""These variables describe the launcher's own machine or allocation, or would hide our job from `squeue`."""
_INHERITED = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")


class SlurmSubmission:
    def __init__(self, name: str, settings: SlurmLauncher, placement: Placement) -> None:
        self.title = f"Slurm job {name}"
        self._name, self._settings, self._placement = name, settings, placement
        self._number, self._has_tried = "", False

    def submit(self, channel_uri: str) -> None:
        if self._has_tried:
            self._number = _squeue(f"--name={self._name}", "--format=%i").partition("\n")[0]
        self._has_tried = True
        self._number = self._number or self._sbatch(channel_uri)
        self.title = f"Slurm job {self._number}"

    def _sbatch(self, channel_uri: str) -> str:
        command = node_command(self._settings.python or sys.executable, "SLURM_PROCID", channel_uri)
        with resources.as_file(resources.files(__package__) / "batch.sh") as script:
            done = _run(["sbatch", *self._options(), str(script), *command], self._settings.environment)
        if done.returncode:
            kind = PipelineError if any(words in done.stderr for words in _TRANSIENT) else InputError
            raise kind(f"Slurm did not take the job that compute.launcher describes: {done.stderr.strip()}")
        number = done.stdout.strip().rpartition("\n")[2].partition(";")[0]
        if not number.isdecimal():
            raise InputError("sbatch named no job. Check compute.launcher.options.")
        return number

    def status(self) -> Status:
        if not (found := _squeue(f"--jobs={self._number}", "--format=%T|%r|%k")):
            return Status("ended", "Slurm has forgotten it")
        state, reason, comment = found.split("|", 2)
        detail = state if reason == "None" else f"{state}, {reason}"
        if comment.startswith("stderr:"):
            detail += f"\n{comment.removeprefix('stderr:').strip()}"
        return Status(_PHASES.get(state, "active"), detail.strip())

    def withdraw(self) -> None:
        # By name, because an sbatch that was interrupted may have submitted all the same.
        done = _run(["scancel", f"--name={self._name}", f"--user={os.getuid()}"])
        if done.returncode:
            raise PipelineError(f"scancel failed: {done.stderr.strip()}")

    def _options(self) -> list[str]:
        """The last of two equal options wins, so the order is our defaults, the user's, and what we need."""
        settings, nodes = self._settings, self._placement.nodes
        defaults = {
            "output": "/dev/null",  # The nodes need not have this machine's folders.
            "partition": settings.partition,
            "account": settings.account,
            "time": settings.minutes,
            "cpus-per-task": cores_per_node(settings, self._placement),
            "mem": settings.memory_per_node and f"{math.ceil(settings.memory_per_node / 2**20)}M",
            "gres": settings.gpus_per_node and f"gpu:{settings.gpus_per_node}",
        }
        return [
            *(f"--{option}={value}" for option, value in defaults.items() if value),
            *settings.options,
            *(f"--job-name={self._name}", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"),
            *("--export=ALL", "--no-requeue", "--parsable"),
        ]


def _squeue(*options: str) -> str:
    done = _run(["squeue", "--noheader", "--states=all", *options])
    if done.returncode and "Invalid job id" not in done.stderr:
        raise PipelineError(f"squeue failed: {done.stderr.strip()}")
    return done.stdout.strip()


def _run(command: list[str], more: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_INHERITED) or not name.startswith(_NOT_INHERITED)
    }
    try:
        return subprocess.run(
            command,
            executable=shutil.which(command[0]),  # The settings may give the nodes another PATH.
            env={**inherited, **(more or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
            start_new_session=True,  # Ctrl-C is for the launcher, which then needs scancel.
        )
    except subprocess.TimeoutExpired:
        raise PipelineError(f"{command[0]} gave no answer within {_COMMAND_SECONDS} s.") from None
