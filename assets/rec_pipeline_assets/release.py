"""From a trained model to one that is being served."""

from collections.abc import Iterator

import dagster as dg

from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.lifecycle.alerts import alert
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.champion import decide
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.promotion import promote_passed
from rec_pipeline.lifecycle.recommendations import recommend_all, refresh_lists
from rec_pipeline.lifecycle.refit import catch_up
from rec_pipeline.lifecycle.report import PAGE, write_report
from rec_pipeline.lifecycle.retention import record_retention
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.current import current_lists, publish
from rec_pipeline.tasks.recommend.reranking_step import evaluate_reranked
from rec_pipeline.training.facts import RefitFacts
from rec_pipeline_assets.metadata import (
    evaluation_metadata,
    refit_metadata,
    reranking_metadata,
    verdict_metadata,
)
from rec_pipeline_assets.step import POOL, explained, materialized
from rec_pipeline_assets.template import model_asset
from rec_pipeline_resources.project import model_of
from rec_pipeline_resources.store import StoreResource


@model_asset("model", kinds={"pytorch"}, pool=POOL)
def evaluation(
    context: dg.AssetExecutionContext, store: StoreResource, item_embeddings: Artifact
) -> dg.Output[Artifact]:
    """Test metrics of what would be served, with intervals and beside baselines."""
    with explained(context):
        pipeline = store.pipeline(context)
        artifact = evaluate(pipeline, item_embeddings)
    return materialized(pipeline, artifact, evaluation_metadata(artifact))


@model_asset("model", kinds={"pytorch"}, pool=POOL)
def reranking(
    context: dg.AssetExecutionContext, store: StoreResource, evaluation: Artifact
) -> dg.Output[Artifact]:
    """Test metrics of the lists as the ranker orders them. A target that was not retrieved is a miss."""
    with explained(context):
        pipeline = store.pipeline(context)
        rerank = pipeline.project.recommend.rerank
        assert rerank
        ranker = store.project.models()[rerank.model]
        weights = store.of_model(context, rerank.model, "checkpoint")
        artifact = evaluate_reranked(pipeline, evaluation, ranker, weights)
    return materialized(pipeline, artifact, reranking_metadata(artifact))


@model_asset(
    "serving", pool=POOL, checks=[{"name": "gate", "description": "The model may replace the champion."}]
)
def champion(
    context: dg.AssetExecutionContext, store: StoreResource, evaluation: Artifact
) -> Iterator[dg.Output | dg.AssetCheckResult]:
    """The gate's verdict and the report. After a rejection the champion stays, and gets fresh lists."""
    with explained(context) as log:
        pipeline = store.pipeline(context)
        record_retention(pipeline.store, pipeline.project)
        verdict = decide(pipeline, evaluation)
        report, facts = write_report(pipeline, evaluation, verdict).file(PAGE), VerdictFacts.of(verdict)
        for check in facts.checks:
            if not check.passed and not check.blocking:
                log.warning(check.message)
        if not facts.passed and verdict in pipeline.store.published:
            model = f"The model {model_of(context.asset_key)}".strip()
            text = f"{model} for {context.partition_key} was turned away. {facts.reason}"
            alert(pipeline.project, "model_rejected", text, as_of=context.partition_key, report=report)
        if not facts.passed:
            refresh_lists(pipeline, tonight=pipeline.store.open("dataset", evaluation.inputs["dataset"]))
    metadata = verdict_metadata(verdict, report)
    yield materialized(pipeline, verdict, metadata)
    yield dg.AssetCheckResult(
        passed=facts.passed, description=facts.reason, severity=dg.AssetCheckSeverity.WARN, metadata=metadata
    )


@model_asset("serving", kinds={"pytorch"}, pool=POOL, output_required=False)
def refit(context: dg.AssetExecutionContext, store: StoreResource, champion: Artifact) -> Iterator[dg.Output]:
    """The weights to serve, if the model passed. With the `time` split they catch up on the held-out days."""
    if not (verdict := VerdictFacts.of(champion)).passed:
        context.log.warning(f"What is being served stays. {verdict.reason}")
        return
    with explained(context):
        pipeline = store.pipeline(context)
    with explained(context, pipeline.project.compute.retries) as log:
        evaluation = pipeline.store.open("evaluation", champion.inputs["evaluation"])
        weights = catch_up(pipeline, evaluation)
        if weights.kind == "refit" and not (caught_up := RefitFacts.of(weights)).sane:
            log.warning("The catch-up failed its check. %s", caught_up.reason)
    yield materialized(pipeline, weights, refit_metadata(weights))


@model_asset("serving", kinds={"onnx"}, pool=POOL, output_required=False)
def bundle(
    context: dg.AssetExecutionContext, store: StoreResource, champion: Artifact, refit: Artifact
) -> Iterator[dg.Output]:
    """All that serving needs. It becomes the champion, unless that has seen later events."""
    if not VerdictFacts.of(champion).passed:
        return
    with explained(context):
        pipeline = store.pipeline(context)
        evaluation = pipeline.store.open("evaluation", champion.inputs["evaluation"])
        artifact = make_bundle(pipeline, evaluation, refit)
        obstacle = promote_passed(pipeline, champion, artifact)
    yield materialized(pipeline, artifact, artifact.facts | {"promoted": not obstacle, "obstacle": obstacle})


@model_asset("serving", kinds={"pytorch", "parquet"}, pool=POOL)
def recommendations(
    context: dg.AssetExecutionContext, store: StoreResource, bundle: Artifact
) -> dg.Output[Artifact]:
    """As Parquet: each user's top items, a ranker's scores, or each node's nearest neighbours."""
    with explained(context):
        pipeline = store.pipeline(context)
        artifact = recommend_all(pipeline, bundle)
        publish(pipeline.store, artifact)
        refresh_lists(pipeline, tonight=pipeline.store.open("dataset", bundle.inputs["dataset"]))
    places = {"files": artifact.folder, "the champion's lists": current_lists(pipeline.store)}
    return materialized(
        pipeline,
        artifact,
        artifact.facts | {name: dg.MetadataValue.path(uri) for name, uri in places.items()},
    )
