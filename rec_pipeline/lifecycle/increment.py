"""The data and the settings on which a trained model goes on, in a warm start or a catch-up."""

from typing import Literal

from rec_pipeline.config.optimization import DecaySchedule
from rec_pipeline.config.project import Project
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.facts import Facts
from rec_pipeline.training.facts import Lineage

_CODE_VERSION = 1


def increment_recipe(
    project: Project, dataset: Artifact, part: Literal["train", "histories"], parent: str
) -> Recipe:
    return Recipe(
        kind="increment",
        code_version=_CODE_VERSION,
        inputs={"dataset": dataset.version, "parent": parent},
        settings={"part": part, "replay": project.train.warm.replay, "seed": project.train.seed},
    )


def build_increment(pipeline: Pipeline, recipe: Recipe) -> Artifact:
    store = pipeline.store

    def make(draft: Draft) -> Facts:
        parent = store.open("checkpoint", recipe.inputs["parent"])
        through = Lineage.of(parent).trained_through
        assert through
        return pipeline.task_of(parent).write_increment(draft, store, recipe, through)

    return store.produce(recipe, make)


def continued(project: Project, epochs: int) -> Project:
    """The project's settings for fine-tuning: few epochs, at a lower rate that decays linearly."""
    train, factor = project.train, project.train.warm.rate_factor
    changes = {
        "epochs": min(epochs, train.epochs),
        "window": "latest",
        "schedule": DecaySchedule(kind="linear"),
        "validate_every_epochs": 1,
        # The tables' rate stays: Adagrad's inherited sums hold old rows back, and new rows need it.
        "optimizer": train.optimizer.model_copy(update={"rate": train.optimizer.rate * factor}),
    }
    return project.model_copy(update={"train": train.model_copy(update=changes)})
