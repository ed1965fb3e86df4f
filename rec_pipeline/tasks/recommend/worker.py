"""A recommender's share of a rank's work."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rec_pipeline.data.shards import Shards
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import Program
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import DENSE
from rec_pipeline.tasks.recommend.blend_worker import learn_blend
from rec_pipeline.tasks.recommend.evaluation_worker import tester as tester
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.lists_worker import lists as lists
from rec_pipeline.tasks.recommend.sources.network.embed import embed_items
from rec_pipeline.tasks.recommend.sources.network.spec import QUERY_ENCODER, NetworkSpec, affinity_weight

if TYPE_CHECKING:
    from lightning_fabric import Fabric

    from rec_pipeline.training.task import Trainable


def _encode_texts(job: Job, rank: Rank) -> Answer:
    from rec_pipeline.tasks.recommend.features.encode import encode_texts  # It imports transformers.

    return encode_texts(job, rank)


def _export_encoder(job: Job, rank: Rank) -> Answer:
    """Adds the ONNX file to a bundle that has its dense weights."""
    from rec_pipeline.tasks.recommend.sources.network.onnx import export_query_encoder  # It imports ONNX.

    draft, dense = Draft(job.draft), files.read_bytes(files.join(job.draft, DENSE))
    error = export_query_encoder(NetworkSpec.of(job.recipe.settings), dense, rank.scratch / QUERY_ENCODER)
    draft.add_all(rank.scratch)
    return Answer(files=draft.checksums, facts={"error": error})


PROGRAMS: Mapping[str, Program] = {
    "item_features": _encode_texts,
    "item_embeddings": embed_items,
    "blend": learn_blend,
    "bundle": _export_encoder,
}


def trainable(job: Job, training: Artifact, validation: Shards, fabric: "Fabric") -> "Trainable":
    from rec_pipeline.tasks.recommend.sources.network.training import (
        NetworkTraining,  # Only training pays for importing Fabric.
    )

    spec = NetworkSpec.of(job.recipe.settings)
    features = ItemFeatures(job.input("item_features")) if spec.features else None
    weight = None
    if job.recipe.kind == "refit":  # It trains on what it is validated on, so it must choose nothing there.
        weight = affinity_weight(Store(job.project.store).open("checkpoint", job.recipe.inputs["parent"]))
    return NetworkTraining(job.project, spec, training, validation, features, fabric, weight)
