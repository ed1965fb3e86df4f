"""Starting ranks from an asset, through Dagster Pipes and `torchrun`."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.messages import MESSAGES_FILE, Lines, replay
from rec_pipeline.launch.torchrun import run_ranks
from rec_pipeline.storage import files


def launch(context: dg.AssetExecutionContext, job: Job) -> list[Answer]:
    """Runs the ranks outside Dagster's process: on this machine, or where `compute.launcher` says."""
    context.log.info(f"Starting {job.placement.ranks} rank(s) on {job.placement.device}.")
    reader = _MessageReader()
    with dg.open_pipes_session(context, dg.PipesEnvContextInjector(), reader) as session:
        return run_ranks(job, session.get_bootstrap_env_vars(), reader.catch_up, context.log.info)


class _MessageReader(dg.PipesMessageReader):
    """Reads whole lines, whenever it is asked to. Dagster's reader of a file dies of a half-written one."""

    @contextmanager
    def read_messages(self, handler: dg.PipesMessageHandler) -> Iterator[dict[str, str]]:
        with files.scratch_folder() as folder:
            self._messages, self._handler = Lines(folder / MESSAGES_FILE), handler
            try:
                yield {"path": str(self._messages.path)}
            finally:
                self.catch_up()

    def catch_up(self) -> None:
        replay(self._messages, self._handler.handle_message)

    def no_messages_debug_text(self) -> str:
        return "The ranks wrote no message."
