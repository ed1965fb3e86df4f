"""Running ranks without Dagster. Their progress and warnings still come through Pipes, in a file."""

import json
import logging

from dagster_pipes import DAGSTER_PIPES_CONTEXT_ENV_VAR, DAGSTER_PIPES_MESSAGES_ENV_VAR, encode_param

from rec_pipeline import progress
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.torchrun import run_ranks
from rec_pipeline.storage import files

log = logging.getLogger(__name__)


def run_relayed(job: Job) -> list[Answer]:
    with files.scratch_folder() as folder, (path := folder / "messages").open("w+b") as messages:
        environment = {
            DAGSTER_PIPES_CONTEXT_ENV_VAR: encode_param(
                {"data": {"run_id": job.recipe.version, "extras": {}}}
            ),
            DAGSTER_PIPES_MESSAGES_ENV_VAR: encode_param({"path": str(path)}),
        }

        def catch_up() -> None:
            *lines, unfinished = messages.read().split(b"\n")
            messages.seek(-len(unfinished), 1)
            for line in lines:
                payload = (json.loads(line)["params"] or {}).get("payload", {})
                if "progress" in payload:
                    progress.report(**payload["progress"])
                elif "warning" in payload:
                    log.warning(payload["warning"])

        try:
            return run_ranks(job, environment, catch_up)
        finally:
            catch_up()
