"""Next-item retrieval as a task of the training loop."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import chain, islice, repeat

import numpy as np
import pyarrow as pa
import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from rec_pipeline.config.project import Project
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.stream import BatchStream, Position, load
from rec_pipeline.evaluation.metrics import per_user
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tables.base import Tables
from rec_pipeline.tables.stored import ITEM_TABLE
from rec_pipeline.tasks.retrieval.collate import Collate
from rec_pipeline.tasks.retrieval.diagnostics import diagnose
from rec_pipeline.tasks.retrieval.losses import Contest
from rec_pipeline.tasks.retrieval.model import RetrievalModel, item_table, item_vectors
from rec_pipeline.tasks.retrieval.retriever import Retriever, renumber
from rec_pipeline.training.batch import Step


class RetrievalTask:
    def __init__(self, project: Project, training: Artifact, validation: Shards, fabric: Fabric) -> None:
        """`training` is a dataset, or an increment of the one that `validation` is a part of."""
        self._project = project
        self._fabric = fabric
        self._train, self._validation = Shards(training, "train"), validation
        counts = read_parquet(training, "items.parquet", ["train_events"])["train_events"].to_numpy()
        self._known = np.flatnonzero(counts)
        self._number_of = np.where(counts > 0, np.cumsum(counts > 0) - 1, -1)
        self.tables = [item_table(project.model, len(counts))]
        self.steps_per_epoch = -(-self._train.rows // project.train.batch_size)

    def model(self) -> RetrievalModel:
        return RetrievalModel(self._project.model)

    def row_ids(self, table: str) -> pa.ChunkedArray:
        return read_parquet(self._train.artifact, "items.parquet", ["item_id"])["item_id"]

    def blocks(self, model: nn.Module) -> list[nn.Module]:
        return list(model.get_submodule("encoder.blocks").children())

    def steps(self, start: int) -> Generator[Step, None, None]:
        train, fabric = self._project.train, self._fabric
        collate = Collate(self._project.model, train, self._known, fabric.global_rank, fabric.world_size)
        position = Position(*divmod(start, self.steps_per_epoch))
        stream = BatchStream(self._train, train.batch_size, train.seed, collate, position, train.epochs)
        with closing(
            load(stream, self._project.compute.loader_workers, fabric.device.type == "cuda")
        ) as steps:
            yield from (step for _, step in steps)

    def diagnose(self, outputs: Contest) -> dict[str, float]:
        return diagnose(outputs)

    def validate(self, weights: Mapping[str, Tensor], tables: Tables) -> dict[str, float]:
        """Reads the tables a tile at a time, so that no rank has to hold a whole one."""
        device = self._fabric.device
        rows = torch.from_numpy(self._known).to(device)
        retriever = Retriever(
            self._project.model,
            weights,
            lambda items: item_vectors(self._project.model, tables.read(ITEM_TABLE, rows[items])),
            len(rows),
            device,
        )
        names = list(dict.fromkeys([self._project.train.early_stopping.metric, "ndcg@10", "recall@10"]))
        # A row for each group, so that the order of the final sum does not depend on the ranks.
        sums = np.zeros((len(self._validation.groups), len(names)))
        for group, histories, targets in self._validation_rounds():
            ranking = retriever.rank(
                histories, filter_seen=self._project.recommend.filter_seen, targets=targets
            )
            if group is not None:
                sums[group] = [per_user(name, ranking.ranks).sum() for name in names]
        total = self._fabric.strategy.all_reduce(torch.from_numpy(sums).to(device), reduce_op="sum")
        return dict(zip(names, (total.sum(0) / self._validation.rows).tolist(), strict=True))

    def _validation_rounds(self) -> Iterator[tuple[int | None, Sequences, np.ndarray]]:
        """Equally many on every rank, the last perhaps empty: reading a sharded table takes them all."""
        share = (
            (
                group,
                renumber(Sequences.from_arrow(table), self._number_of),
                self._number_of[table["target"].to_numpy()],
            )
            for group, table in self._validation.scan(self._fabric.global_rank, self._fabric.world_size)
        )
        nothing = (None, Sequences.concatenate([]), np.zeros(0, dtype=np.int64))
        return islice(
            chain(share, repeat(nothing)), -(-len(self._validation.groups) // self._fabric.world_size)
        )
