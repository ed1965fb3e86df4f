"""Opening a bundle that a user has named."""

import os

from rec_pipeline.config.model import task_of
from rec_pipeline.config.tasks import TaskTraits
from rec_pipeline.errors import InputError
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.store import Store


def open_bundle(uri: str | os.PathLike[str], task: TaskTraits) -> Artifact:
    artifact = Artifact.open(os.fspath(uri))
    if artifact.kind != "bundle":
        raise InputError(f"{artifact.uri} holds a {artifact.kind}, not a bundle.")
    if (own := task_of(artifact.settings)) is not task:
        raise InputError(f"{artifact.uri} holds a {own.name} model, where a {task.name} model is needed.")
    return artifact


def champion_bundle(store: Store) -> Artifact:
    if not (champion := current_champion(store)):
        raise InputError(f"The store {store.uri} has no promoted model yet. `rec-pipeline run` makes one.")
    return store.open("bundle", champion.bundle)
