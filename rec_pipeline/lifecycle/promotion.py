"""Making a bundle the champion: after the gate, by hand, or by going back."""

import logging
from contextlib import ExitStack
from datetime import UTC, datetime

from rec_pipeline.errors import InputError
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.lifecycle.alerts import alert
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.champion import decide
from rec_pipeline.lifecycle.dates import redating
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.recommendations import lists_for_switch, recommend_all
from rec_pipeline.lifecycle.refit import catch_up
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import (
    Promotion,
    PromotionLog,
    Redate,
    change_champion,
    current_champion,
    find_bundle,
    policy_of,
    promote,
)
from rec_pipeline.storage.current import publishing
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)


def promote_passed(pipeline: Pipeline, verdict: Artifact, bundle: Artifact) -> str | None:
    """Promotes the bundle, or returns why not. It then alerts too, unless the model is of an older date.

    Every change of champion makes its lists first, so a failure while making them changes nothing.
    """
    redate = redating(pipeline)
    with publishing(pipeline.store, recommend_all(pipeline, bundle)):
        obstacle = _try_promotion(pipeline, verdict, bundle, redate)
    if obstacle:
        champion, day = current_champion(pipeline.store), BundleFacts.of(bundle).last_day
        if not (champion and champion.is_later_than(day, redate)):
            text = f"The model{f' for {day}' if day else ''} passed the gate but was not promoted. {obstacle}"
            alert(pipeline.project, "promotion_blocked", text, as_of=day and str(day), bundle=bundle.version)
    return obstacle


def _try_promotion(pipeline: Pipeline, verdict: Artifact, bundle: Artifact, redate: Redate) -> str | None:
    """If another run has promoted a model meanwhile, the gate runs again against it."""
    while True:
        inputs = verdict.inputs
        obstacle = promote(
            pipeline.store, _entry(bundle, verdict.version), inputs.get("incumbent_policy"), redate
        )
        if not obstacle:
            return None
        again = decide(pipeline, pipeline.store.open("evaluation", inputs["evaluation"]))
        if again.version == verdict.version:
            return obstacle
        if not (facts := VerdictFacts.of(again)).passed:
            return f"The champion has changed since. {facts.reason}"
        verdict = again


def promote_by_hand(pipeline: Pipeline, version: str) -> Artifact:
    """Promotes a bundle or a checkpoint, whatever the gate said. A checkpoint without a bundle gets one."""
    store = pipeline.store
    if not (bundle := find_bundle(store, version)):
        checkpoint = find_checkpoint(store, version)
        evaluation = evaluate(pipeline, embed_items(pipeline, checkpoint))
        bundle = make_bundle(pipeline, evaluation, catch_up(pipeline, evaluation))
    _require_whole(store, bundle.version)
    verdicts = [one for one in store.all("champion") if policy_of(one.inputs) == policy_of(bundle.inputs)]
    if verdicts and not (latest := VerdictFacts.of(verdicts[-1])).passed:
        log.warning("The gate turned this model away: %s", latest.reason)
    entry = _entry(bundle, verdicts[-1].version if verdicts else None).model_copy(
        update={"action": "promote"}
    )
    with publishing(store, lists_for_switch(pipeline, bundle)):
        change_champion(
            store, lambda now: None if now.champion and now.champion.bundle == entry.bundle else entry
        )
    return bundle


def roll_back(pipeline: Pipeline) -> Artifact:
    """Makes the previous champion the champion again."""
    store = pipeline.store
    with ExitStack() as stack:

        def previous(now: PromotionLog) -> Promotion:
            if len(now.standing) < 2:
                raise InputError(f"The store {store.uri} has no earlier champion to go back to.")
            bundle = _require_whole(store, now.standing[-2].bundle)
            stack.enter_context(publishing(store, lists_for_switch(pipeline, bundle)))
            return now.standing[-2].model_copy(update={"action": "rollback", "time": datetime.now(UTC)})

        return store.open("bundle", change_champion(store, previous).entries[-1].bundle)


def find_checkpoint(store: Store, version: str) -> Artifact:
    if version.isalnum() and (checkpoint := store.find("checkpoint", version)):
        return checkpoint
    latest = ", ".join(checkpoint.version for checkpoint in store.all("checkpoint")[::-1][:5])
    others = f"The latest are {latest}." if latest else "It has none."
    raise InputError(f"The store {store.uri} has no checkpoint {version!r}. {others}")


def _entry(bundle: Artifact, verdict: str | None) -> Promotion:
    return Promotion(
        bundle=bundle.version,
        checkpoint=bundle.inputs["checkpoint"],
        blend=bundle.inputs.get("blend"),
        ranker=bundle.inputs.get("ranker"),
        scoring=bundle.inputs.get("scoring"),
        verdict=verdict,
        last_day=BundleFacts.of(bundle).last_day,
    )


def _require_whole(store: Store, version: str) -> Artifact:
    if not (bundle := store.find("bundle", version)):
        raise InputError(f"The bundle {version} is no longer in the store. The champion stays.")
    for kind in ("dataset", "checkpoint", "sources", "blend"):
        if kind in bundle.inputs and not store.find(kind, bundle.inputs[kind]):
            raise InputError(
                f"The {kind} of the bundle {version} is no longer in the store. The champion stays."
            )
    for name in bundle.names():
        bundle.read(name)
    return bundle
