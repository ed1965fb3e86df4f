"""The share of a rank's work that belongs to graph embeddings."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load

from rec_pipeline import progress
from rec_pipeline.data.building.shard_writer import without_dictionaries
from rec_pipeline.data.records.dataset import scan_whole
from rec_pipeline.data.records.reader import PARTS
from rec_pipeline.data.records.rows import Rows
from rec_pipeline.data.shards import RowGroup, Shards
from rec_pipeline.serving.neighbours import NEIGHBOURS, Nodes, listed_nodes, read_nodes
from rec_pipeline.steps.job import Job
from rec_pipeline.steps.recommendations import rules_of
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tables.stored import DENSE
from rec_pipeline.tasks.graph.blueprint import GraphBlueprint
from rec_pipeline.tasks.graph.edges import ENDS, EdgeCode
from rec_pipeline.tasks.graph.linking import Linker, TrueEdges
from rec_pipeline.tasks.graph.model import GraphModel
from rec_pipeline.worker.rank import Rank

if TYPE_CHECKING:
    from lightning_fabric import Fabric

    from rec_pipeline.training.task import Task

_NODES_AT_ONCE = 8192


def training_task(job: Job, training: Artifact, validation: Shards, fabric: "Fabric") -> "Task":
    from rec_pipeline.tasks.graph.task import GraphTask  # Only training pays for importing Fabric.

    return GraphTask(job.project, GraphBlueprint.of(job.recipe.settings), training, validation, fabric)


def tester(
    job: Job, device: torch.device, test: Shards, groups: Sequence[RowGroup]
) -> Callable[[pa.Table], pa.Table]:
    checkpoint = job.input("checkpoint")
    blueprint = GraphBlueprint.of(checkpoint.settings)
    code, model = (
        EdgeCode(blueprint, checkpoint),
        GraphModel.restored(blueprint, load(checkpoint.read(DENSE)), device),
    )
    tables = [
        torch.tensor(vectors, device=device)
        for _, vectors in read_nodes(job.input("item_embeddings")).values()
    ]
    linker = Linker(model, code, lambda kind, rows: tables[kind].index_select(0, rows), device)
    asked = Rows.concatenate(list(map(code.encode, test.read_each(groups or test.groups[:1]))))
    true = TrueEdges(code, asked, scan_whole(test.artifact, PARTS))

    def score(group: pa.Table) -> pa.Table:
        edges, results = code.encode(group), without_dictionaries(group)
        found = (linker.ranks(edges, true), *linker.rivals(edges, true))
        for name, both in zip(("rank", "choices", "popular_rank"), found, strict=True):
            for end, own in zip(ENDS, both.T, strict=True):
                values = pa.array(np.nan_to_num(own, posinf=0).astype(np.int64), mask=np.isinf(own))
                results = results.append_column(f"{end}_{name}", values)
        return results

    return score


def lists(job: Job, rank: Rank, counts: dict[str, int]) -> Iterator[pa.Table]:
    settings, counts["nodes"] = job.project.recommend, 0
    yield NEIGHBOURS.empty_table()
    for kind, (ids, vectors) in listed_nodes(job.input("bundle"), rules_of(job).excluded).items():
        if settings.node_types is None or kind in settings.node_types:
            nodes = Nodes(kind, ids, vectors, torch.device(rank.device))
            mine = np.array_split(np.arange(len(ids)), rank.placement.ranks)[rank.number]
            for start in range(0, len(mine), _NODES_AT_ONCE):
                yield nodes.nearest(mine[start : start + _NODES_AT_ONCE], settings.k)
                progress.report("Finding neighbours", min(start + _NODES_AT_ONCE, len(mine)), len(mine), kind)
            counts["nodes"] += len(mine)
