import json
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
from dagster_pipes import DAGSTER_PIPES_MESSAGES_ENV_VAR, decode_param

from rec_pipeline import progress
from rec_pipeline_resources import launcher


def line(method, **params):
    return json.dumps({"__dagster_pipes_version": "0.1", "method": method, "params": params}) + "\n"


def test_a_message_that_is_written_in_two_halves_arrives_and_so_do_a_failures_last(monkeypatch):
    instance, updates = dg.DagsterInstance.ephemeral(), []
    halved = line("report_custom_message", payload={"progress": {"stage": "Training", "done": 1, "total": 2}})

    def ranks(job, environment, poll, show):
        path = Path(decode_param(environment[DAGSTER_PIPES_MESSAGES_ENV_VAR])["path"])
        with path.open("ab", buffering=0) as file:
            for part, arrived in [(line("opened", extras={}) + halved[:70], 0), (halved[70:], 1)]:
                file.write(part.encode())
                poll()
                assert len(updates) == arrived
            file.write((line("log", message="Last words.", level="INFO") + halved[:70]).encode())
        raise dg.Failure("Killed.")

    @dg.asset
    def trained(context):
        launcher.launch(context, SimpleNamespace(placement=SimpleNamespace(ranks=1, device="cpu")))

    monkeypatch.setattr(launcher, "run_ranks", ranks)
    with progress.listening(updates.append):
        result = dg.materialize_to_memory([trained], instance=instance, raise_on_error=False)
    assert result.failure_data_for_node("trained").user_failure_data.description == "Killed."
    assert [(one.stage, one.done) for one in updates] == [("Training", 1)]
    assert "Last words." in [entry.user_message for entry in instance.all_logs(result.run_id)]
