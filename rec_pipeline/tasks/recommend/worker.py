"""A recommender's share of a rank's work."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import pyarrow as pa
import torch

from rec_pipeline import progress
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import FOLDER, Program
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import from_bytes
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import DENSE
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.blend import Blend
from rec_pipeline.tasks.recommend.blend_worker import learn_blend
from rec_pipeline.tasks.recommend.bundle import Bundle, Night
from rec_pipeline.tasks.recommend.evaluation_worker import tester as tester
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.item_columns import CATALOGUE
from rec_pipeline.tasks.recommend.list_tables import as_table
from rec_pipeline.tasks.recommend.nightly_lists import SERVED, as_served
from rec_pipeline.tasks.recommend.sources.network.embed import embed_items
from rec_pipeline.tasks.recommend.sources.network.single import QUERY_ENCODER
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec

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
    return NetworkTraining(job.project, spec, training, validation, features, fabric)


def lists(job: Job, rank: Rank, rules: Rules, counts: dict[str, int]) -> Iterator[pa.Table]:
    device, reranker, ranks = torch.device(rank.device), None, rank.placement.ranks
    if (rerank := job.project.recommend.rerank) and (version := job.recipe.inputs.get("ranker")):
        ranker = Store(job.project.store_of(rerank.model)).open("bundle", version)
        reranker = Reranker(ranker, rerank.candidates, device)
    night, counts["users"] = Night.of(Store(job.project.store), job.recipe.inputs), 0
    settings, catalogue = job.project.recommend, files.join(job.work, CATALOGUE)
    columns = from_bytes(files.read_bytes(catalogue)) if files.exists(catalogue) else None
    bundle = Bundle(job.input("bundle"), device, rules, reranker, night, settings=settings, columns=columns)
    total = sum(group.rows for group in Shards(night.dataset, "histories").groups[rank.number :: ranks])
    yield from _tables(bundle, pa.array([], pa.string()), Sequences.concatenate([]))
    for user_ids, histories in night.histories(bundle, rules, rank.number, ranks):
        yield from _tables(bundle, user_ids, histories)
        counts["users"] += len(histories)
        progress.report("Recommending", counts["users"], total)


def _tables(bundle: Bundle, user_ids: pa.Array, histories: Sequences) -> Iterator[pa.Table]:
    """One for each file."""
    settings, tables = bundle.settings, defaultdict(list)
    for ids, query in bundle.queries(user_ids, histories):
        for kind in settings.lists:
            is_served = kind == "for_you" and isinstance(bundle.policy.source, Blend)
            shape = bundle.shape(kind, explained=is_served or settings.reasons)
            found = bundle.recommend(ids, query, settings.k, shape)
            tables["" if kind == settings.lists[0] else f"_{kind}/"].append(
                as_table(
                    ids,
                    found,
                    bundle.policy.item_ids,
                    holdout=bool(settings.holdout),
                    reasons=settings.reasons,
                )
            )
            if is_served:
                tables[SERVED].append(as_served(ids, found))
    for folder, parts in tables.items():
        yield pa.concat_tables(parts).replace_schema_metadata({FOLDER: folder})
