"""Submitting a job to a cluster, and resubmitting it after pre-emption or the loss of a node."""

import logging
import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing
from importlib.util import find_spec
from itertools import count

from rec_pipeline.config.launchers import KubernetesLauncher, SlurmLauncher
from rec_pipeline.config.project import Project
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.launch.cluster.monitor import JobMonitor
from rec_pipeline.launch.cluster.pipes import PipesRelay
from rec_pipeline.launch.cluster.slurm import SlurmSubmission
from rec_pipeline.launch.cluster.submission import InterruptionError, Submission
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.storage import files

log = logging.getLogger(__name__)


def check_launcher(project: Project) -> None:
    """Checks that this machine has what the launcher needs. It does not contact the cluster."""
    kind = project.compute.launcher.kind
    if kind == "slurm" and not all(map(shutil.which, ("sbatch", "squeue", "scancel"))):
        raise InputError("compute.launcher.kind=slurm needs sbatch, squeue and scancel on the PATH.")
    if kind == "kubernetes" and not find_spec("kubernetes"):
        raise InputError("compute.launcher.kind=kubernetes needs a client. Install rec-pipeline[kubernetes].")
    if kind == "kubernetes" and files.is_local(project.store):
        raise InputError(f"Pods cannot reach the folder {project.store}. Set store to a gs:// URI.")


def run_on_cluster(
    job: Job, environment: Mapping[str, str], poll: Callable[[], None], show: Callable[[str], None]
) -> list[Answer]:
    """Runs the job. After an interruption, all nodes restart together and resume from the store."""
    check_launcher(job.project)
    settings = job.project.compute.launcher
    assert isinstance(settings, SlurmLauncher | KubernetesLauncher)
    with closing(PipesRelay(environment)) as pipes:
        restarts = count(1)
        while True:
            name = f"rec-{job.recipe.kind.replace('_', '-')}-{job.recipe.version[:8]}-{uuid.uuid4().hex[:8]}"
            # In the draft, so that `gc` finds what a killed launcher leaves. Parquet readers skip the name.
            channel_uri = files.join(job.draft, f"_{name}")
            try:
                return JobMonitor(job, _submission(name, settings, job), channel_uri, pipes, show).run(
                    environment, poll
                )
            except InterruptionError as error:
                if (restart := next(restarts)) > settings.restarts:
                    raise PipelineError(
                        f"{error} compute.launcher.restarts ({settings.restarts}) is used up. "
                        "Run again to go on."
                    ) from None
                log.warning("%s Submitting it again (%d of %d).", error, restart, settings.restarts)


def _submission(name: str, settings: SlurmLauncher | KubernetesLauncher, job: Job) -> Submission:
    if isinstance(settings, SlurmLauncher):
        return SlurmSubmission(name, settings, job.placement)
    from rec_pipeline.launch.cluster.kubernetes import KubernetesSubmission  # Its client is an extra.

    return KubernetesSubmission(name, settings, job.placement, job.project.compute.stop_grace)
