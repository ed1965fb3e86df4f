"""The base class for training on impressions or edges."""

from collections.abc import Callable, Generator
from contextlib import closing

import pyarrow as pa
from lightning_fabric import Fabric

from rec_pipeline.config.project import Project
from rec_pipeline.data.lanes import Position
from rec_pipeline.data.records.rows import Rows
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.stream import BatchStream, GlobalBatch, load
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tables.stored import ids_name
from rec_pipeline.training.batch import Step


class RecordTraining:
    min_gain = 0.0

    def __init__(self, project: Project, training: Artifact, validation: Shards, fabric: Fabric) -> None:
        """`training` is the dataset that `validation` belongs to, or an increment of it."""
        self._project, self._fabric = project, fabric
        self._train, self._validation = Shards(training, "train"), validation
        self.steps_per_epoch = -(-self._train.rows // project.train.batch_size)

    def row_ids(self, table: str) -> pa.ChunkedArray:
        return read_parquet(self._train.artifact, ids_name(table)).column(0)

    def _stream(
        self,
        start: int,
        encode: Callable[[pa.Table], Rows],
        collate: Callable[[Rows, GlobalBatch[Rows]], Step],
        with_common: bool = False,
    ) -> Generator[Step, None, None]:
        train, position = self._project.train, Position(*divmod(start, self.steps_per_epoch))
        stream = BatchStream(
            self._train,
            train.batch_size,
            train.seed,
            collate,
            position,
            train.epochs,
            rank=self._fabric.global_rank,
            ranks=self._fabric.world_size,
            decode=encode,
            with_common=with_common,
        )
        workers, pinned = self._project.compute.loader_workers, self._fabric.device.type == "cuda"
        with closing(load(stream, workers, pinned)) as steps:
            yield from (step for _, step in steps)
