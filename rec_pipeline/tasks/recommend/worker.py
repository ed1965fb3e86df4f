"""A recommender's share of a rank's work."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import pyarrow as pa
import torch

from rec_pipeline import progress
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.launch.job import Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import FOLDER, Program
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.blend_worker import learn_blend
from rec_pipeline.tasks.recommend.bundle import Bundle, Night
from rec_pipeline.tasks.recommend.evaluation_worker import tester as tester
from rec_pipeline.tasks.recommend.features.encode import encode_texts
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.sources.network.embed import embed_items
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec

if TYPE_CHECKING:
    from lightning_fabric import Fabric

    from rec_pipeline.training.task import Trainable

PROGRAMS: Mapping[str, Program] = {
    "item_features": encode_texts,
    "item_embeddings": embed_items,
    "blend": learn_blend,
}


def trainable(job: Job, training: Artifact, validation: Shards, fabric: "Fabric") -> "Trainable":
    from rec_pipeline.tasks.recommend.sources.network.training import (
        NetworkTraining,  # Only training pays for importing Fabric.
    )

    spec = NetworkSpec.of(job.recipe.settings)
    features = ItemFeatures(job.input("item_features")) if spec.features else None
    return NetworkTraining(job.project, spec, training, validation, features, fabric)


def lists(job: Job, rank: Rank, rules: Rules, counts: dict[str, int]) -> Iterator[pa.Table]:
    device, reranker, ranks = torch.device(rank.device), None, rank.placement.ranks
    if (rerank := job.project.recommend.rerank) and (version := job.recipe.inputs.get("ranker")):
        ranker = Store(job.project.store_of(rerank.model)).open("bundle", version)
        reranker = Reranker(ranker, rerank.candidates, device)
    night, counts["users"] = Night.of(Store(job.project.store), job.recipe.inputs), 0
    settings = job.project.recommend
    bundle = Bundle(job.input("bundle"), device, rules, reranker, night, settings=settings)
    total = sum(group.rows for group in Shards(night.dataset, "histories").groups[rank.number :: ranks])
    folders = ["", *(f"_{kind}/" for kind in settings.lists[1:])]

    def tables(user_ids: pa.Array, histories: Sequences) -> Iterator[pa.Table]:
        found = bundle.lists(user_ids, histories, settings.k, settings.lists)
        for folder, table in zip(folders, found, strict=True):
            yield table.replace_schema_metadata({FOLDER: folder})

    yield from tables(pa.array([], pa.string()), Sequences.concatenate([]))
    for user_ids, histories in night.histories(bundle, rules, rank.number, ranks):
        yield from tables(user_ids, histories)
        counts["users"] += len(histories)
        progress.report("Recommending", counts["users"], total)
