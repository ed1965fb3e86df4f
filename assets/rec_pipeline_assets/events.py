"""The event log, with the checks that guard training."""

from collections.abc import Iterator
from datetime import date

import dagster as dg

from rec_pipeline.data.checks import Finding, check_events
from rec_pipeline.data.events import SchemaError
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.dataset import read_events, require_passed, warn_of
from rec_pipeline_assets.step import explained, materialized
from rec_pipeline_assets.template import model_asset
from rec_pipeline_assets.upstream import wait_for_upstream
from rec_pipeline_resources.store import StoreResource

_CHECKS = {
    "schema": "Every file has the columns that the model reads.",
    "reject_share": "The share of rows that could not be read is within `data.checks.max_reject_share`.",
    "volume": "The last complete day has not far fewer events than usual, and a scheduled date has its own.",
    "future_times": "No event lies in the future.",
}


@model_asset(
    "data",
    kinds={"parquet"},
    # A blocking check stops the run only if its result is an error; a warning never does.
    checks=[{"name": name, "description": text, "blocking": True} for name, text in _CHECKS.items()],
)
def events(
    context: dg.AssetExecutionContext, store: StoreResource
) -> Iterator[dg.Output | dg.AssetCheckResult]:
    """The event log. Each file is checked and converted to Parquet once; bad rows go to a rejects table."""
    wait_for_upstream(context)
    with explained(context):
        pipeline = store.pipeline(context)
        try:
            ingested = read_events(pipeline)
        except SchemaError as error:
            yield _result(Finding("schema", passed=False, blocking=True, message=str(error), figures={}))
            raise
        findings = check_events(ingested, pipeline.project.data, scheduled=_scheduled_date(context))
        warn_of(ingested, findings)
        try:
            require_passed(findings)
        except InputError:
            yield from map(_result, findings)
            raise
    facts = ingested.summary
    shown = ("events", "rejected", "filtered", "repeated", "files", "first", "last")
    rejects = {"rejects": "\n".join(ingested.rejects()[:20])} if facts.rejected else {}
    yield materialized(pipeline, ingested.artifact, facts.as_json(*shown) | rejects)
    yield from map(_result, findings)


def _scheduled_date(context: dg.AssetExecutionContext) -> date | None:
    """The date of a scheduled run. `None` if a person chose the date, which may then have no events."""
    tags = context.run.tags
    if "dagster/schedule_name" in tags and "dagster/partition" in tags:
        return date.fromisoformat(tags["dagster/partition"])
    return None


def _result(finding: Finding) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name=finding.name,
        passed=finding.passed,
        severity=dg.AssetCheckSeverity.ERROR if finding.blocking else dg.AssetCheckSeverity.WARN,
        description=finding.message,
        metadata=finding.figures,
    )
