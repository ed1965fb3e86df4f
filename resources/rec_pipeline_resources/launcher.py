"""Starting ranks from an asset, through Dagster Pipes and `torchrun`."""

import logging
from functools import partial

import dagster as dg

from rec_pipeline import progress
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.torchrun import run_ranks

log = logging.getLogger("rec_pipeline")


def launch(context: dg.AssetExecutionContext, job: Job) -> list[Answer]:
    """Runs the ranks outside Dagster's process: on this machine, or where `compute.launcher` says."""
    context.log.info(f"Starting {job.placement.ranks} rank(s) on {job.placement.device}.")
    relay = _Relay()
    failure = None
    with dg.open_pipes_session(
        context,
        context_injector=dg.PipesEnvContextInjector(),
        message_reader=dg.PipesTempFileMessageReader(),
    ) as session:
        try:
            poll = partial(relay.catch_up, session)
            answers = run_ranks(job, session.get_bootstrap_env_vars(), poll, context.log.info)
        except Exception as error:  # Raised below, once Pipes has read the ranks' last messages.
            failure = error
    relay.catch_up(session)
    if failure:
        raise failure
    return answers


class _Relay:
    """Re-emits the ranks' progress and warnings in this process, for the terminal and the run's log."""

    def __init__(self) -> None:
        self._done = 0

    def catch_up(self, session: dg.PipesSession) -> None:
        for message in session.get_custom_messages()[self._done :]:
            self._done += 1
            if "progress" in message:
                progress.report(**message["progress"])
            else:
                log.warning(message["warning"])
