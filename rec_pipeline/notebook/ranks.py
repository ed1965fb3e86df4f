"""Running ranks without Dagster. Their progress and warnings still come through Pipes, in a file."""

from dagster_pipes import DAGSTER_PIPES_CONTEXT_ENV_VAR, DAGSTER_PIPES_MESSAGES_ENV_VAR, encode_param

from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.messages import MESSAGES_FILE, Lines, replay
from rec_pipeline.launch.torchrun import run_ranks
from rec_pipeline.storage import files


def run_relayed(job: Job) -> list[Answer]:
    with files.scratch_folder() as folder:
        messages = Lines(folder / MESSAGES_FILE)
        environment = {
            DAGSTER_PIPES_CONTEXT_ENV_VAR: encode_param(
                {"data": {"run_id": job.recipe.version, "extras": {}}}
            ),
            DAGSTER_PIPES_MESSAGES_ENV_VAR: encode_param({"path": str(messages.path)}),
        }
        try:
            return run_ranks(job, environment, lambda: replay(messages))
        finally:
            replay(messages)
