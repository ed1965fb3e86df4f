"""From a trained model to one that is being served."""

from collections.abc import Iterator

import dagster as dg

from assets.metadata import evaluation_metadata, refit_metadata, reranking_metadata, verdict_metadata
from assets.step import POOL, explained, materialized
from assets.template import model_asset
from rec_pipeline.steps.alerts import alert
from rec_pipeline.steps.bundle import make_bundle
from rec_pipeline.steps.champion import decide
from rec_pipeline.steps.evaluation import evaluate
from rec_pipeline.steps.promotion import promote_passed
from rec_pipeline.steps.recommendations import follow_ranker, recommend_all, refresh_lists
from rec_pipeline.steps.refit import catch_up
from rec_pipeline.steps.report import PAGE, write_report
from rec_pipeline.steps.reranking import evaluate_reranked
from rec_pipeline.steps.retention import record_retention
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.current import current_lists, publish
from resources.launcher import LauncherResource
from resources.project import ProjectResource, model_of
from resources.store import StoreResource


@model_asset("model", kinds={"pytorch"}, pool=POOL)
def evaluation(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
    item_embeddings: Artifact,
) -> dg.Output[Artifact]:
    """Test metrics, with intervals and beside baselines."""
    with explained(context):
        opened = store.for_asset(context)
        artifact = evaluate(opened, project.for_asset(context), item_embeddings, launcher.for_asset(context))
    return materialized(opened, artifact, evaluation_metadata(artifact))


@model_asset("model", kinds={"pytorch"}, pool=POOL)
def reranking(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
    evaluation: Artifact,
) -> dg.Output[Artifact]:
    """Test metrics of the lists as the ranker orders them. A target that was not retrieved is a miss."""
    with explained(context):
        settings, opened = project.for_asset(context), store.for_asset(context)
        rerank = settings.recommend.rerank
        assert rerank
        ranker, weights = project.models()[rerank.model], store.of_model(context, rerank.model, "checkpoint")
        artifact = evaluate_reranked(
            opened, settings, evaluation, ranker, weights, launcher.for_asset(context)
        )
    return materialized(opened, artifact, reranking_metadata(artifact))


@model_asset(
    "serving",
    pool=POOL,
    checks=[{"name": "gate", "description": "The model may replace the champion."}],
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
        settings, opened = project.for_asset(context), store.for_asset(context)
        record_retention(opened, settings)
        verdict = decide(opened, settings, evaluation, launcher.for_asset(context))
        report, facts = write_report(opened, settings, evaluation, verdict).file(PAGE), verdict.facts
        for check in facts["checks"]:
            if not check["passed"] and not check["blocking"]:
                log.warning(check["message"])
        if not facts["passed"] and verdict in opened.published:
            model = f"The model {model_of(context.asset_key)}".strip()
            text = f"{model} for {context.partition_key} was turned away. {facts['reason']}"
            alert(settings, "model_rejected", text, as_of=context.partition_key, report=report)
        if not facts["passed"]:
            refresh_lists(opened, settings, launcher.for_asset(context))
    metadata = verdict_metadata(verdict, report)
    yield materialized(opened, verdict, metadata)
    yield dg.AssetCheckResult(
        passed=facts["passed"],
        description=facts["reason"],
        severity=dg.AssetCheckSeverity.WARN,
        metadata=metadata,
    )


@model_asset("serving", kinds={"pytorch"}, pool=POOL, output_required=False)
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
        settings = project.for_asset(context)
    with explained(context, settings.compute.retries) as log:
        opened = store.for_asset(context)
        evaluation = opened.open("evaluation", champion.manifest.recipe.inputs["evaluation"])
        weights = catch_up(opened, settings, evaluation, launcher.for_asset(context))
        if not weights.facts.get("sane", True):
            log.warning("The catch-up failed its check. %s", weights.facts["reason"])
    yield materialized(opened, weights, refit_metadata(weights))


@model_asset("serving", kinds={"onnx"}, pool=POOL, output_required=False)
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
        settings, opened = project.for_asset(context), store.for_asset(context)
        evaluation = opened.open("evaluation", champion.manifest.recipe.inputs["evaluation"])
        artifact = make_bundle(opened, settings, evaluation, refit, launcher.for_asset(context))
        obstacle = promote_passed(opened, settings, champion, artifact, launcher.for_asset(context))
    yield materialized(opened, artifact, artifact.facts | {"promoted": not obstacle, "obstacle": obstacle})


@model_asset("serving", kinds={"pytorch", "parquet"}, pool=POOL)
def recommendations(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
    bundle: Artifact,
) -> dg.Output[Artifact]:
    """As Parquet: each user's top items, a ranker's scores, or each node's nearest neighbours."""
    with explained(context):
        settings, opened, launch = (
            project.for_asset(context),
            store.for_asset(context),
            launcher.for_asset(context),
        )
        artifact = recommend_all(opened, settings, bundle, launch)
        publish(opened, artifact)
        refresh_lists(opened, settings, launch)
        follow_ranker(project.models(), model_of(context.asset_key), launch)
    places = {"files": artifact.folder, "the champion's lists": current_lists(opened)}
    return materialized(
        opened, artifact, artifact.facts | {name: dg.MetadataValue.path(uri) for name, uri in places.items()}
    )
