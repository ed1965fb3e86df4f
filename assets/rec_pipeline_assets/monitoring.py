"""What came of the lists that earlier runs published."""

from collections.abc import Iterator
from datetime import date

import dagster as dg

from rec_pipeline.data.events import Events
from rec_pipeline.errors import PipelineError, StoppedError
from rec_pipeline.evaluation.outcomes.facts import OutcomesFacts
from rec_pipeline.lifecycle.outcomes import latest_outcomes, score_published
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline_assets.metadata import outcomes_metadata
from rec_pipeline_assets.step import explained, materialized
from rec_pipeline_assets.template import model_asset
from rec_pipeline_resources.store import StoreResource


@model_asset(
    "serving",
    kinds={"duckdb"},
    checks=[
        {"name": "no_fall", "description": "The latest scored lists did not do clearly worse than expected."}
    ],
)
def outcomes(
    context: dg.AssetExecutionContext, store: StoreResource, events: Artifact
) -> Iterator[dg.Output | dg.AssetCheckResult]:
    """Earlier dates' published lists, scored against the events that came afterwards, and their lift."""
    with explained(context) as log:
        pipeline, as_of = store.pipeline(context), date.fromisoformat(context.partition_key)
        try:
            artifact = score_published(pipeline, Events(pipeline.store, events), as_of)
            problem = next((one.fall for one in reversed(OutcomesFacts.of(artifact).lists)), None)
        except StoppedError:
            raise
        except PipelineError as error:  # Tonight's lists must not wait for the scoring of old ones.
            log.warning(problem := f"Published lists could not be scored. {error}")
            artifact = latest_outcomes(pipeline.store)
    yield materialized(pipeline, artifact, outcomes_metadata(artifact))
    yield dg.AssetCheckResult(passed=not problem, description=problem, severity=dg.AssetCheckSeverity.WARN)
