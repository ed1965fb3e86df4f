"""From a trained model to one that is being served."""

from collections.abc import Iterator

import dagster as dg

from assets.metadata import evaluation_metadata
from assets.step import explained, materialized
from rec_pipeline.steps.bundle import release
from rec_pipeline.steps.champion import decide
from rec_pipeline.steps.evaluation import evaluate
from rec_pipeline.steps.recommendations import recommend_all
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import current_champion
from resources.launcher import LauncherResource
from resources.project import ProjectResource
from resources.store import StoreResource


@dg.asset(group_name="model", kinds={"pytorch"})
def evaluation(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
    item_embeddings: Artifact,
) -> dg.Output[Artifact]:
    """Test metrics from ranking the whole catalogue, with intervals and beside two popularity baselines."""
    with explained(context):
        opened = store.open()
        artifact = evaluate(opened, project.load(), item_embeddings, launcher.for_asset(context))
    return materialized(opened, artifact, evaluation_metadata(artifact))


@dg.asset(
    group_name="serving",
    check_specs=[dg.AssetCheckSpec("gate", asset="champion", description="The model is better than chance.")],
)
def champion(
    context: dg.AssetExecutionContext, store: StoreResource, evaluation: Artifact
) -> Iterator[dg.Output | dg.AssetCheckResult]:
    """The gate's verdict. After a rejection the run ends well, and what is being served stays."""
    with explained(context):
        opened = store.open()
        verdict = decide(opened, evaluation)
    yield materialized(opened, verdict, verdict.facts)
    yield dg.AssetCheckResult(
        passed=verdict.facts["passed"],
        description=verdict.facts["reason"],
        severity=dg.AssetCheckSeverity.WARN,
    )


@dg.asset(group_name="serving", output_required=False)
def bundle(
    context: dg.AssetExecutionContext, project: ProjectResource, store: StoreResource, champion: Artifact
) -> Iterator[dg.Output]:
    """All that `Recommender.load` needs. It is made, and promoted, only if the model passed the gate."""
    if not champion.facts["passed"]:
        context.log.warning(f"No bundle is made. {champion.facts['reason']}")
        return
    with explained(context):
        opened = store.open()
        artifact = release(opened, project.load(), champion)
        served = current_champion(opened)
    promoted = bool(served and served.bundle == artifact.version)
    yield materialized(opened, artifact, artifact.facts | {"promoted": promoted})


@dg.asset(group_name="serving", kinds={"pytorch", "parquet"})
def recommendations(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
    bundle: Artifact,
) -> dg.Output[Artifact]:
    """The top items for every user, as Parquet with `user_id`, `item_id`, `rank` and `score`."""
    with explained(context):
        opened = store.open()
        artifact = recommend_all(opened, project.load(), bundle, launcher.for_asset(context))
    return materialized(opened, artifact, artifact.facts | {"files": dg.MetadataValue.path(artifact.folder)})
