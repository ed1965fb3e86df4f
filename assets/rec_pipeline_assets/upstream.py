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
    instance, parents = context.instance, context.assets_def.dependency_keys
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNDER_WAY)) if parents else ():
        if run.run_id != context.run.run_id and (keys := unmade(instance, run).intersection(parents)):
            return f"{min(key.to_user_string() for key in keys if key)} in the run {run.run_id}"
    return None


def unmade(instance: dg.DagsterInstance, run: dg.DagsterRun) -> set[dg.AssetKey | None]:
    """The assets that the run has planned and not yet materialized."""
    kinds = (dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED, dg.DagsterEventType.ASSET_MATERIALIZATION)
    planned, made = (
        {record.asset_key for record in instance.get_records_for_run(run.run_id, of_type=kind).records}
        for kind in kinds
    )
    return planned - made
