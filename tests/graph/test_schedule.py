from datetime import UTC, datetime

import dagster as dg
import pandas as pd

from rec_pipeline_assets.automation import JOB
from rec_pipeline_assets.graph import assemble
from rec_pipeline_resources.project import ProjectResource
from tests.data.datasets import DAY, START, random_log


def test_a_scheduled_date_fails_until_its_file_is_there(tmp_path):
    log, folder = random_log(), tmp_path / "log"
    folder.mkdir()
    last = log["timestamp"] >= START + 29 * DAY
    pd.concat([log[~last], log[last][:2]]).to_csv(folder / "earlier.csv", index=False)
    settings = [f"store={tmp_path}/store", f"data.events={folder}", "data.first_date=2024-01-01"]
    definitions = assemble(ProjectResource(overrides=settings))
    context = dg.build_schedule_context(
        scheduled_execution_time=datetime(2024, 1, 31, 3, tzinfo=UTC),
        repository_def=definitions.get_repository_def(),
    )
    [request] = definitions.resolve_schedule_def("retraining").evaluate_tick(context).run_requests

    def run(tags):
        return definitions.resolve_job_def(JOB).execute_in_process(
            partition_key=request.partition_key,
            tags=tags,
            asset_selection=[dg.AssetKey("events"), dg.AssetKey("dataset")],
            raise_on_error=False,
        )

    [failure] = run(request.tags).get_step_failure_events()
    assert "2024-01-30 have not arrived" in failure.step_failure_data.user_failure_data.description
    assert run({}).output_for_node("dataset").facts["last_day"] == "2024-01-29"
    log[last][2:].to_csv(folder / "last.csv", index=False)
    assert run(request.tags).output_for_node("dataset").facts["last_day"] == "2024-01-30"
