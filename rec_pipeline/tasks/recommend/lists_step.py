"""A recommender's share of the `recommendations` step: which night's events its lists are made from."""

import logging
from dataclasses import replace
from datetime import date
from typing import Any

from rec_pipeline.config.outputs import LIST_SETTINGS, RecommendSettings
from rec_pipeline.data.catalogue import catalogue_digest
from rec_pipeline.data.catalogue_copy import CATALOGUE
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.lifecycle.recommendations import produce_lists
from rec_pipeline.lifecycle.task import ListInputs, Pipeline
from rec_pipeline.serving.rankers import served_ranker
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, fingerprint
from rec_pipeline.storage.current import published
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import to_bytes
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.facts import RecommenderBundleFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.item_columns import digest_of, item_columns_in_force
from rec_pipeline.tasks.recommend.sources.counts import outdated
from rec_pipeline.tasks.recommend.sources_step import count_sources
from rec_pipeline.tasks.recommend.terms_of_lists import terms_of

log = logging.getLogger(__name__)


def published_night(store: Store, bundle: Artifact) -> dict[str, str]:
    """The `dataset` and `sources` of the current lists if they are this bundle's, and else its own."""
    current = published(store)
    inputs = current if current.get("bundle") == bundle.version else bundle.inputs
    return {kind: inputs[kind] for kind in ("dataset", "sources") if kind in inputs}


def list_inputs(pipeline: Pipeline, bundle: Artifact, tonight: Artifact | None) -> ListInputs:
    """What was learned is the bundle's. Histories and counts are the latest that it can be applied to."""
    night, ranker = published_night(pipeline.store, bundle), served_ranker(pipeline.project, bundle)
    if tonight:
        ours, theirs = (
            SequenceDatasetFacts.of(one)
            for one in (tonight, pipeline.store.open("dataset", night["dataset"]))
        )
        needed = RecommenderBundleFacts.of(bundle).sources
        is_later = (ours.last_day or date.min) >= (theirs.last_day or date.min)
        # A blend means nothing with the counts of another split. The network alone needs none.
        has_counts = ours.periods if needed == ["model"] else bool(ours.periods) == bool(theirs.periods)
        data = pipeline.project.data
        has_other_items = (
            has_counts and data.items and catalogue_digest(data) != bundle.inputs.get("catalogue")
        )
        counted = pipeline.store.find("sources", bundle.inputs.get("sources", "none"))
        is_stale = has_other_items or (counted and outdated(counted.settings.get("plugins", {}), needed))
        if is_later and tonight.version == bundle.inputs["dataset"] and not is_stale:
            night = {kind: bundle.inputs[kind] for kind in ("dataset", "sources") if kind in bundle.inputs}
        elif is_later and has_counts:
            night = {"dataset": tonight.version, "sources": count_sources(pipeline, tonight, needed).version}
        elif is_later and needed == ["model"]:
            night = {"dataset": tonight.version}
    chosen = _chosen(pipeline.project.recommend)
    others = {"ranker": ranker.version if ranker else None, "shape": fingerprint(chosen) if chosen else None}
    columns = digest_of(item_columns_in_force(pipeline.store, pipeline.project, bundle))
    return {"sources": None, **night, **others, "columns": columns}


def write_lists(pipeline: Pipeline, bundle: Artifact, rules: Rules, inputs: ListInputs) -> Artifact:
    recommend = pipeline.project.recommend
    if recommend.rerank and not inputs["ranker"]:
        message = "The model %s has not passed the gate with this one, so the lists are not re-ranked."
        log.warning(message, recommend.rerank.model)
    settings = recommend.model_dump(mode="json", include={"k", "rerank"}, exclude_none=True)
    columns = item_columns_in_force(pipeline.store, pipeline.project, bundle)
    content = None if columns is None else to_bytes(columns)

    def launch_with_catalogue(job: Job) -> list[Answer]:
        if content and (recommend.filters or recommend.diversity):
            files.create(files.join(job.work, CATALOGUE), content)
        return pipeline.launch(job)

    def finish(draft: Draft) -> dict[str, Any]:
        if content:
            draft.write(CATALOGUE, content)
        terms = terms_of(pipeline.store, bundle, inputs["dataset"], recommend)
        return {"reranked_by": inputs["ranker"], "terms": terms}

    own, inputs = replace(pipeline, launch=launch_with_catalogue), {**inputs, "columns": digest_of(columns)}
    return produce_lists(own, bundle, rules, settings | _chosen(recommend), inputs, finish)


def _chosen(recommend: RecommendSettings) -> dict[str, Any]:
    """The settings of the lists that differ from their defaults. A change does not wait for a new model."""
    return recommend.model_dump(mode="json", include={*LIST_SETTINGS}, exclude_defaults=True)
