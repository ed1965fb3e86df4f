"""Graph embeddings as a task of the training loop."""

from collections.abc import Generator, Mapping
from functools import cached_property

import numpy as np
from lightning_fabric import Fabric
from torch import Tensor, nn

from rec_pipeline.config.project import Project
from rec_pipeline.data.records.dataset import scan_whole
from rec_pipeline.data.records.reader import PARTS
from rec_pipeline.data.records.rows import Rows
from rec_pipeline.data.shards import Shards
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tables.base import Tables
from rec_pipeline.tasks.graph.collate import Collate
from rec_pipeline.tasks.graph.edges import EdgeEncoder
from rec_pipeline.tasks.graph.linking import LinkPredictor, TrueEdges
from rec_pipeline.tasks.graph.metrics import per_edge
from rec_pipeline.tasks.graph.model import GraphModel
from rec_pipeline.tasks.graph.spec import GraphSpec, node_tables
from rec_pipeline.training.batch import Step
from rec_pipeline.training.diagnostics import diagnose
from rec_pipeline.training.losses import LossInputs
from rec_pipeline.training.ranks import gather
from rec_pipeline.training.records import RecordTraining


class GraphTraining(RecordTraining):
    def __init__(
        self, project: Project, spec: GraphSpec, training: Artifact, validation: Shards, fabric: Fabric
    ) -> None:
        super().__init__(project, training, validation, fabric)
        self._spec, self._encoder = spec, EdgeEncoder(spec, training)
        self.tables = node_tables(
            spec.model, dict(zip(spec.tables, map(len, self._encoder.nodes), strict=True))
        )

    def model(self) -> GraphModel:
        return GraphModel(self._spec)

    def blocks(self, model: nn.Module) -> list[nn.Module]:
        return []

    def steps(self, start: int) -> Generator[Step, None, None]:
        collate = Collate(self._spec, self._encoder, self._project.train)
        return self._stream(start, self._encoder.encode, collate, self._spec.model.sampling == "in_batch")

    def diagnose(self, outputs: list[LossInputs]) -> dict[str, float]:
        """Only a softmax over dot products has such figures."""
        return diagnose(outputs[-1]) if outputs else {}

    def validate(self, weights: Mapping[str, Tensor], tables: Tables) -> dict[str, float]:
        device, (edges, true) = self._fabric.device, self._held_out
        model = GraphModel.restored(self._spec, weights, device)
        predictor = LinkPredictor(
            model, self._encoder, lambda kind, rows: tables.read(self.tables[kind].name, rows), device
        )
        # Sorted, so that the order of the sum does not depend on the ranks.
        ranks = np.sort(np.concatenate(gather(predictor.ranks(edges, true))), axis=None).reshape(-1, 2)
        names = dict.fromkeys([self._project.train.early_stopping.metric, "mrr", "hits@10"])
        return {name: float(per_edge(name, ranks).mean()) for name in names}

    @cached_property
    def _held_out(self) -> tuple[Rows, TrueEdges]:
        """This rank's held-out edges, and the known edges of that part and earlier ones as their filter."""
        shards, fabric = self._validation, self._fabric
        mine = [table for _, table in shards.scan(fabric.global_rank, fabric.world_size)]
        edges = Rows.concatenate(
            [self._encoder.encode(table) for table in mine or [shards.read(shards.groups[0])[:0]]]
        )
        known = scan_whole(shards.artifact, PARTS[: PARTS.index(shards.part) + 1])
        return edges, TrueEdges(self._encoder, edges, known)
