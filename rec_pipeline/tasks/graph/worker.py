"""The graph task's implementation of `TaskWorker`."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load

from rec_pipeline.data.records.dataset import scan_whole
from rec_pipeline.data.records.reader import PARTS
from rec_pipeline.data.records.rows import Rows
from rec_pipeline.data.shard_writer import without_dictionaries
from rec_pipeline.data.shards import RowGroup, Shards
from rec_pipeline.evaluation.metrics import with_null_misses
from rec_pipeline.launch.job import Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import Part, Program
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tables.stored import DENSE
from rec_pipeline.tasks.graph.edges import ENDS, EdgeEncoder
from rec_pipeline.tasks.graph.linking import LinkPredictor, TrueEdges
from rec_pipeline.tasks.graph.model import GraphModel
from rec_pipeline.tasks.graph.neighbours import NEIGHBOURS, Nodes, listed_nodes, read_nodes
from rec_pipeline.tasks.graph.spec import GraphSpec

if TYPE_CHECKING:
    from lightning_fabric import Fabric

    from rec_pipeline.training.task import Trainable

_NODES_AT_ONCE = 8192

PROGRAMS: Mapping[str, Program] = {}


def trainable(job: Job, training: Artifact, validation: Shards, fabric: "Fabric") -> "Trainable":
    from rec_pipeline.tasks.graph.training import GraphTraining  # Only training pays for importing Fabric.

    return GraphTraining(job.project, GraphSpec.of(job.recipe.settings), training, validation, fabric)


def tester(
    job: Job, device: torch.device, test: Shards, groups: Sequence[RowGroup]
) -> Callable[[pa.Table], pa.Table]:
    checkpoint = job.input("checkpoint")
    spec = GraphSpec.of(checkpoint.settings)
    encoder = EdgeEncoder(spec, checkpoint)
    model = GraphModel.restored(spec, load(checkpoint.read(DENSE)), device)
    tables = [
        torch.tensor(vectors, device=device)
        for _, vectors in read_nodes(job.input("item_embeddings")).values()
    ]
    predictor = LinkPredictor(model, encoder, lambda kind, rows: tables[kind].index_select(0, rows), device)
    asked = Rows.concatenate(list(map(encoder.encode, test.read_each(groups or test.groups[:1]))))
    true = TrueEdges(encoder, asked, scan_whole(test.artifact, PARTS))

    def score(group: pa.Table) -> pa.Table:
        edges, results = encoder.encode(group), without_dictionaries(group)
        found = (predictor.ranks(edges, true), *predictor.baselines(edges, true))
        for name, both in zip(("rank", "choices", "popular_rank"), found, strict=True):
            for end, own in zip(ENDS, both.T, strict=True):
                results = results.append_column(f"{end}_{name}", with_null_misses(own))
        return results

    return score


def lists(job: Job, rank: Rank, rules: Rules) -> tuple[int, Callable[[int], Part]]:
    settings, listed = job.project.recommend, listed_nodes(job.input("bundle"), rules.excluded)
    nodes_of = lru_cache(1)(lambda kind: Nodes(kind, *listed[kind], torch.device(rank.device)))
    parts = [
        (kind, range(len(ids))[start : start + _NODES_AT_ONCE])
        for kind, (ids, _) in listed.items()
        if settings.node_types is None or kind in settings.node_types
        for start in range(0, len(ids), _NODES_AT_ONCE)
    ]

    def part(number: int) -> Part:
        if not parts:
            return Part({"": NEIGHBOURS.empty_table()}, {"nodes": 0})
        kind, nodes = parts[number]
        return Part({"": nodes_of(kind).nearest(np.array(nodes), settings.k)}, {"nodes": len(nodes)})

    return max(len(parts), 1), part
