"""From the events of a date to a trained model."""

from datetime import date

import dagster as dg
from pydantic import Field

from rec_pipeline.config.project import Project
from rec_pipeline.data.events import Events
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.lifecycle.dataset import make_dataset
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.item_features import compute_features
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.recommend.blend_step import fit_blend
from rec_pipeline.tasks.recommend.sources_step import count_sources
from rec_pipeline_assets.metadata import blend_metadata, checkpoint_metadata
from rec_pipeline_assets.step import POOL, explained, materialized
from rec_pipeline_assets.template import model_asset
from rec_pipeline_resources.store import StoreResource


class TrainingConfig(dg.Config):
    """Overrides the project's `train` settings of the same names for one run."""

    epochs: int | None = Field(default=None, description="The most passes over the data.")
    max_steps: int | None = Field(default=None, description="The most optimizer steps.")
    seed: int | None = Field(default=None, description="Seeds the weights, the shuffle and the negatives.")


@model_asset("data", kinds={"duckdb", "parquet"})
def dataset(context: dg.AssetExecutionContext, store: StoreResource, events: Artifact) -> dg.Output[Artifact]:
    """The events up to the end of the as-of date: indexed, filtered, split, and written as Parquet shards."""
    with explained(context):
        pipeline, as_of = store.pipeline(context), date.fromisoformat(context.partition_key)
        artifact = make_dataset(pipeline, Events(pipeline.store, events), as_of)
    return materialized(pipeline, artifact, artifact.facts)


@model_asset("data", kinds={"huggingface", "parquet"}, pool=POOL)
def item_features(context: dg.AssetExecutionContext, store: StoreResource) -> dg.Output[Artifact]:
    """What a model reads besides its log: the catalogue's columns, and a graph's vectors. Text is cached."""
    with explained(context):
        pipeline = store.pipeline(context)
        artifact = compute_features(pipeline, _graphs(context, store, pipeline.project))
    return materialized(pipeline, artifact, artifact.facts)


# Features are looked up by version, not passed as an input, so they always match the model's settings.
@model_asset("model", kinds={"pytorch"}, pool=POOL)
def checkpoint(
    context: dg.AssetExecutionContext, config: TrainingConfig, store: StoreResource, dataset: Artifact
) -> dg.Output[Artifact]:
    """The weights that validated best. Ranks train them outside Dagster, and resume after a stop."""
    with explained(context):
        pipeline = store.pipeline(
            context, *(f"train.{key}={value}" for key, value in config if value is not None)
        )
    with explained(context, pipeline.project.compute.retries):
        artifact = train(pipeline, dataset, _graphs(context, store, pipeline.project))
    return materialized(pipeline, artifact, checkpoint_metadata(artifact))


@model_asset("model", kinds={"parquet"}, pool=POOL)
def item_embeddings(
    context: dg.AssetExecutionContext, store: StoreResource, checkpoint: Artifact
) -> dg.Output[Artifact]:
    """The vector of every item or node that the model knows, under its own id. A ranker has none."""
    with explained(context):
        pipeline = store.pipeline(context)
        artifact = embed_items(pipeline, checkpoint)
    return materialized(pipeline, artifact, artifact.facts)


@model_asset("model", kinds={"duckdb"})
def sources(
    context: dg.AssetExecutionContext, store: StoreResource, dataset: Artifact
) -> dg.Output[Artifact]:
    """The sources that count, frozen at the start of each held-out period and at the end of the log."""
    with explained(context):
        pipeline = store.pipeline(context)
        artifact = count_sources(pipeline, dataset)
    return materialized(pipeline, artifact, artifact.facts)


@model_asset("model", kinds={"lightgbm"}, pool=POOL)
def blend(
    context: dg.AssetExecutionContext, store: StoreResource, item_embeddings: Artifact
) -> dg.Output[Artifact]:
    """The ranker over all sources' candidates, or the one source that it gave way to."""
    with explained(context):
        pipeline = store.pipeline(context)
        artifact = fit_blend(pipeline, item_embeddings)
    return materialized(pipeline, artifact, blend_metadata(artifact))


def _graphs(
    context: dg.AssetExecutionContext, store: StoreResource, settings: Project
) -> dict[str, Artifact]:
    return {name: store.of_model(context, name, "item_embeddings") for name in sorted(settings.graphs)}
