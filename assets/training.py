"""From the events of a date to a trained model."""

from datetime import date

import dagster as dg
from pydantic import Field

from assets.metadata import checkpoint_metadata
from assets.step import POOL, explained, materialized
from rec_pipeline.data.dataset import build_dataset
from rec_pipeline.data.events import Events
from rec_pipeline.steps.checkpoint import train
from rec_pipeline.steps.item_embeddings import embed_items
from rec_pipeline.steps.item_features import compute_features
from rec_pipeline.storage.artifact import Artifact
from resources.launcher import LauncherResource
from resources.project import ProjectResource
from resources.store import StoreResource


class TrainingConfig(dg.Config):
    """For one run, in place of the project's `train` settings of the same names."""

    epochs: int | None = Field(default=None, description="The most passes over the users.")
    max_steps: int | None = Field(default=None, description="The most optimizer steps.")
    seed: int | None = Field(default=None, description="Seeds the weights, the shuffle and the negatives.")


@dg.asset(group_name="data", kinds={"duckdb", "parquet"})
def dataset(
    context: dg.AssetExecutionContext, project: ProjectResource, store: StoreResource, events: Artifact
) -> dg.Output[Artifact]:
    """The events up to the end of the as-of date: indexed, filtered, split, and written as Parquet shards."""
    with explained(context):
        settings, opened, as_of = project.load(), store.open(), date.fromisoformat(context.partition_key)
        artifact = build_dataset(opened, Events(opened, events), as_of, settings.data, settings.split)
    return materialized(opened, artifact, artifact.facts)


@dg.asset(group_name="data", kinds={"huggingface", "parquet"}, pool=POOL)
def item_features(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
) -> dg.Output[Artifact]:
    """The catalogue's text, categories, numbers and vectors, for a model that reads them. Text is cached."""
    with explained(context):
        opened = store.open()
        artifact = compute_features(opened, project.load(), launcher.for_asset(context))
    return materialized(opened, artifact, artifact.facts)


# It finds the features by their version, so that they always fit the model's settings.
@dg.asset(group_name="model", kinds={"pytorch"}, pool=POOL, deps=[item_features])
def checkpoint(
    context: dg.AssetExecutionContext,
    config: TrainingConfig,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
    dataset: Artifact,
) -> dg.Output[Artifact]:
    """The weights that validated best. Ranks train them outside Dagster, and resume after a stop."""
    with explained(context):
        settings = project.load(*(f"train.{key}={value}" for key, value in config if value is not None))
    with explained(context, settings.compute.retries):
        opened = store.open()
        artifact = train(opened, settings, dataset, launcher.for_asset(context))
    return materialized(opened, artifact, checkpoint_metadata(artifact))


@dg.asset(group_name="model", kinds={"parquet"}, pool=POOL)
def item_embeddings(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    store: StoreResource,
    launcher: LauncherResource,
    checkpoint: Artifact,
) -> dg.Output[Artifact]:
    """The vector of every item that the model can recommend, under the item's own id."""
    with explained(context):
        opened = store.open()
        artifact = embed_items(opened, project.load(), checkpoint, launcher.for_asset(context))
    return materialized(opened, artifact, artifact.facts)
