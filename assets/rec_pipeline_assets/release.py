"""From a trained model to one that is being served."""

from collections.abc import Iterator

import dagster as dg

from rec_pipeline.errors import InputError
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
from rec_pipeline.storage.champion import current_champion, policy_of
from rec_pipeline.storage.current import current_lists, publish, published_artifact
from rec_pipeline.tasks.recommend.reranking_step import evaluate_reranked
from rec_pipeline.training.facts import RefitFacts
from rec_pipeline_assets.metadata import (
    evaluation_metadata,
    refit_metadata,
    report_metadata,
    reranking_metadata,
    served_metadata,
    verdict_metadata,
)
from rec_pipeline_assets.step import POOL, amended, explained, materialized
from rec_pipeline_assets.template import model_asset
from rec_pipeline_resources.store import StoreResource

_TURNED_AWAY = "The gate turned this date's model away."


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
    """What is served, and the verdict on the date's candidate. A champion that stays gets fresh lists."""
    with explained(context) as log:
        pipeline = store.pipeline(context)
        record_retention(pipeline.store, pipeline.project)
        verdict = decide(pipeline, evaluation)
        report, facts = write_report(pipeline, evaluation, verdict), VerdictFacts.of(verdict)
        for check in facts.checks:
            if not check.passed and not check.blocking:
                log.warning(check.message)
        if not facts.passed and verdict in pipeline.store.published:
            model, day = f"The model {store.model(context)}".strip(), context.partition_key
            text = f"{model} for {day} was turned away. {facts.reason}"
            alert(pipeline.project, "model_rejected", text, as_of=day, report=report.file(PAGE))
        if not facts.passed:
            refresh_lists(pipeline, tonight=pipeline.store.open("dataset", evaluation.inputs["dataset"]))
        served = current_champion(pipeline.store)
        promoted = bool(served and served.policy == policy_of(verdict.inputs))
        shown = served_metadata(pipeline.store) | report_metadata(report, context.run, promoted)
    yield materialized(pipeline, verdict, shown | verdict_metadata(verdict))
    yield dg.AssetCheckResult(
        passed=facts.passed,
        description=facts.reason,
        severity=dg.AssetCheckSeverity.WARN,
        metadata=verdict_metadata(verdict),
    )


# The next three are materialized after a rejection too, since a backfill counts a skipped asset as failed.
# Where they then have nothing of their own to refer to, they refer to the verdict.
@model_asset("serving", kinds={"pytorch"}, pool=POOL)
def refit(context: dg.AssetExecutionContext, store: StoreResource, champion: Artifact) -> dg.Output[Artifact]:
    """The weights to serve, if the model passed. With the `time` split they catch up on the held-out days."""
    with explained(context):
        pipeline = store.pipeline(context)
    if not (verdict := VerdictFacts.of(champion)).passed:
        context.log.warning(f"What is being served stays. {verdict.reason}")
        return materialized(pipeline, champion, {"caught up": False, "reason": _TURNED_AWAY})
    with explained(context, pipeline.project.compute.retries) as log:
        evaluation = pipeline.store.open("evaluation", champion.inputs["evaluation"])
        weights = catch_up(pipeline, evaluation)
        if weights.kind == "refit" and not (caught_up := RefitFacts.of(weights)).sane:
            log.warning("The catch-up failed its check. %s", caught_up.reason)
    return materialized(pipeline, weights, refit_metadata(weights))


@model_asset("serving", kinds={"onnx"}, pool=POOL)
def bundle(
    context: dg.AssetExecutionContext, store: StoreResource, champion: Artifact, refit: Artifact
) -> dg.Output[Artifact]:
    """All that serving needs: the candidate's if it passed, and else the champion's. See `promoted`."""
    with explained(context):
        pipeline, passed = store.pipeline(context), VerdictFacts.of(champion).passed
        evaluation, obstacle = pipeline.store.open("evaluation", champion.inputs["evaluation"]), None
        if not passed:
            served = current_champion(pipeline.store)
            artifact = pipeline.store.open("bundle", served.bundle) if served else champion
        elif refit.kind == "champion":
            raise InputError("refit was materialized for a model that was turned away. Materialize it again.")
        else:
            artifact = make_bundle(pipeline, evaluation, refit)
            obstacle = promote_passed(pipeline, champion, artifact)
        report, promoted = write_report(pipeline, evaluation, champion, obstacle), passed and not obstacle
        shown = served_metadata(pipeline.store) | report_metadata(report, context.run, promoted)
    # The champion was materialized before the promotion, so its page learns of the result from here.
    key = store.names.key(store.model(context), "champion")
    if news := amended(context.instance, key, context.partition_key, shown, context.run.run_id):
        context.log_event(news)
    own = artifact.facts | {"obstacle": obstacle} if passed else {"reason": _TURNED_AWAY}
    return materialized(pipeline, artifact, own | {"promoted": promoted, "report": shown["report"]})


@model_asset("serving", kinds={"pytorch", "parquet"}, pool=POOL)
def recommendations(
    context: dg.AssetExecutionContext, store: StoreResource, champion: Artifact, bundle: Artifact
) -> dg.Output[Artifact]:
    """Users' top items, a ranker's scores or nodes' neighbours. After a rejection, the champion's."""
    with explained(context):
        pipeline = store.pipeline(context)
        is_own = bundle.kind == "bundle" and bundle.inputs["checkpoint"] == champion.inputs["checkpoint"]
        if VerdictFacts.of(champion).passed and is_own:
            artifact = recommend_all(pipeline, bundle)
            publish(pipeline.store, artifact)
            refresh_lists(pipeline, tonight=pipeline.store.open("dataset", bundle.inputs["dataset"]))
        elif served := published_artifact(pipeline.store):
            artifact = served
        else:
            return materialized(pipeline, champion, {"rows": 0, "reason": _TURNED_AWAY})
    places = {"files": artifact.folder, "the champion's lists": current_lists(pipeline.store)}
    return materialized(
        pipeline,
        artifact,
        artifact.facts | {name: dg.MetadataValue.path(uri) for name, uri in places.items()},
    )
