"""Waiting for the assets that write the source files. Dagster itself orders assets only within a run."""

from time import monotonic, sleep

import dagster as dg

_POLL_SECONDS = 5
_LONGEST_HOURS = 6
_UNDER_WAY = (dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING)


def wait_for_upstream(context: dg.AssetExecutionContext) -> None:
    """Returns once no other run is about to materialize one of this asset's parents."""
    deadline, told = monotonic() + 3600 * _LONGEST_HOURS, None
    while writer := _writer(context):
        if monotonic() > deadline:
            raise dg.Failure(f"Waited {_LONGEST_HOURS} hours in vain for {writer}.")
        if writer != told:
            context.log.info(f"Waiting for {(told := writer)}.")
        sleep(_POLL_SECONDS)


def _writer(context: dg.AssetExecutionContext) -> str | None:
    instance, parents = context.instance, list(context.assets_def.dependency_keys)
    for record in instance.get_asset_records(parents) if parents else ():
        entry = record.asset_entry
        made_by = entry.last_materialization and entry.last_materialization.run_id
        if entry.last_run_id and entry.last_run_id not in (made_by, context.run.run_id):
            run = instance.get_run_by_id(entry.last_run_id)
            if run and run.status in _UNDER_WAY:
                return f"{entry.asset_key.to_user_string()} in the run {run.run_id}"
    return None
