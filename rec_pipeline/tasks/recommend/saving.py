"""A saved model: a copy of its bundle, with its evaluation, outside any store."""

from typing import Any

from rec_pipeline.errors import RequestError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.model_evaluation import SAVED, Evaluation


def save_model(bundle: Artifact, evaluation: Evaluation | None, uri: str) -> None:
    """It replaces a model that was saved there, in one step, and nothing else."""
    earlier = Artifact.find(uri)
    if earlier and not earlier.names(SAVED):
        raise RequestError(f"{earlier.uri} holds a {earlier.kind} of a store. Save the model somewhere else.")
    if earlier and earlier.uri == bundle.uri and earlier.manifest == bundle.manifest:
        return

    def copy(draft: Draft) -> dict[str, Any]:
        draft.copy(bundle, ("",))
        draft.write(SAVED, evaluation.model_dump_json(indent=1).encode() if evaluation else b"null")
        return bundle.facts

    Store(uri).rewrite(Artifact(files.normalize(uri), bundle.manifest), copy)
    if earlier:
        files.remove(earlier.folder)
