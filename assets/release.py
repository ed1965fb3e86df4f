"""From a trained model to one that is being served."""

from collections.abc import Iterator

import dagster as dg

from assets.metadata import evaluation_metadata, refit_metadata, verdict_metadata
from assets.step import POOL, explained, materialized
from rec_pipeline.steps.alerts import alert
from rec_pipeline.steps.bundle import make_bundle
from rec_pipeline.steps.champion import decide
from rec_pipeline.steps.evaluation import evaluate
from rec_pipeline.steps.promotion import promote_passed
from rec_pipeline.steps.recommendations import apply_rules, recommend_all
from rec_pipeline.steps.refit import catch_up
from rec_pipeline.steps.report import PAGE, write_report
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.current import current_lists, publish
from resources.launcher import LauncherResource
from resources.project import ProjectResource
from resources.store import StoreResource


@dg.asset(group_name="model", kinds={"pytorch"}, pool=POOL)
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
    pool=POOL,
    check_specs=[
        dg.AssetCheckSpec("gate", asset="champion", description="The model may replace the champion.")
    ],
)
def champion(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
    evaluation: Artifact,
) -> Iterator[dg.Output | dg.AssetCheckResult]:
    """The gate's verdict and the report. After a rejection the run ends well, and what is served stays."""
    with explained(context) as log:
        settings, opened = project.load(), store.open()
        verdict = decide(opened, settings, evaluation, launcher.for_asset(context))
        report, facts = write_report(opened, settings, evaluation, verdict).file(PAGE), verdict.facts
        for check in facts["checks"]:
            if not check["passed"] and not check["blocking"]:
                log.warning(check["message"])
        if not facts["passed"] and verdict in opened.published:
            text = f"The model for {context.partition_key} was turned away. {facts['reason']}"
            alert(settings, "model_rejected", text, as_of=context.partition_key, report=report)
        if not facts["passed"]:
            apply_rules(opened, settings, launcher.for_asset(context))
    metadata = verdict_metadata(verdict, report)
    yield materialized(opened, verdict, metadata)
    yield dg.AssetCheckResult(
        passed=facts["passed"],
        description=facts["reason"],
        severity=dg.AssetCheckSeverity.WARN,
        metadata=metadata,
    )


@dg.asset(group_name="serving", kinds={"pytorch"}, pool=POOL, output_required=False)
def refit(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
    champion: Artifact,
) -> Iterator[dg.Output]:
    """The weights to serve, if the model passed. With the `time` split they catch up on the held-out days."""
    if not champion.facts["passed"]:
        context.log.warning(f"What is being served stays. {champion.facts['reason']}")
        return
    with explained(context):
        settings = project.load()
    with explained(context, settings.compute.retries) as log:
        opened = store.open()
        evaluation = opened.open("evaluation", champion.manifest.recipe.inputs["evaluation"])
        weights = catch_up(opened, settings, evaluation, launcher.for_asset(context))
        if not weights.facts.get("sane", True):
            log.warning("The catch-up failed its check. %s", weights.facts["reason"])
    yield materialized(opened, weights, refit_metadata(weights))


@dg.asset(group_name="serving", kinds={"onnx"}, pool=POOL, output_required=False)
def bundle(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
    champion: Artifact,
    refit: Artifact,
) -> Iterator[dg.Output]:
    """All that serving needs. It becomes the champion, unless that has seen later events."""
    if not champion.facts["passed"]:
        return
    with explained(context):
        settings, opened = project.load(), store.open()
        evaluation = opened.open("evaluation", champion.manifest.recipe.inputs["evaluation"])
        artifact = make_bundle(opened, settings, evaluation, refit, launcher.for_asset(context))
        obstacle = promote_passed(opened, settings, champion, artifact, launcher.for_asset(context))
    yield materialized(opened, artifact, artifact.facts | {"promoted": not obstacle, "obstacle": obstacle})


@dg.asset(group_name="serving", kinds={"pytorch", "parquet"}, pool=POOL)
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
        publish(opened, artifact)
        apply_rules(opened, project.load(), launcher.for_asset(context))
    places = {"files": artifact.folder, "the champion's lists": current_lists(opened)}
    return materialized(
        opened, artifact, artifact.facts | {name: dg.MetadataValue.path(uri) for name, uri in places.items()}
    )
