"""The ranking task's implementation of `TaskWorker`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.data.shards import RowGroup, Shards
from rec_pipeline.launch.job import Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import Part, Program
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import from_bytes
from rec_pipeline.tasks.ranking.candidates import PENDING
from rec_pipeline.tasks.ranking.fields import label_key, user_columns
from rec_pipeline.tasks.ranking.scorer import Scorer
from rec_pipeline.tasks.ranking.scoring import Scoring, ids_beside
from rec_pipeline.tasks.ranking.spec import RankerSpec
from rec_pipeline.tasks.ranking.statistics import weights_of

if TYPE_CHECKING:
    from lightning_fabric import Fabric

    from rec_pipeline.training.task import Trainable

PROGRAMS: Mapping[str, Program] = {}


def trainable(job: Job, training: Artifact, validation: Shards, fabric: "Fabric") -> "Trainable":
    from rec_pipeline.tasks.ranking.training import RankerTraining  # Only training pays for importing Fabric.

    spec = RankerSpec.of(job.recipe.settings)
    features = job.input("item_features") if spec.vector_sizes else None
    return RankerTraining(job.project, spec, training, validation, features, fabric)


def tester(
    job: Job, device: torch.device, test: Shards, groups: Sequence[RowGroup]
) -> Callable[[pa.Table], pa.Table]:
    scorer = Scorer(job.input("checkpoint"), device)

    def score(fields: pa.Table) -> pa.Table:
        """A label that the dataset no longer has is left out."""
        columns = ids_beside(fields) | {"time": fields["time"], "weight": weights_of(fields)}
        for label, chances in zip(scorer.labels, scorer.probabilities(fields).T, strict=True):
            if label_key(label) in fields.column_names:
                columns |= {
                    f"y_{label}": fields[label_key(label)],
                    f"p_{label}": np.ascontiguousarray(chances),
                }
        return pa.table(columns)

    return score


def lists(job: Job, rank: Rank, rules: Rules) -> tuple[int, Callable[[int], Part]]:
    """A part is a chunk of the rows, so the files keep their order."""
    scoring, folder = Scoring(job.input("bundle"), torch.device(rank.device)), files.join(job.draft, PENDING)
    test, names = Shards(job.input("dataset"), "test"), sorted(files.list_names(folder))
    columns = user_columns(scoring.declared)

    def part(number: int) -> Part:
        if names:
            rows = from_bytes(files.read_bytes(files.join(folder, names[number])))
        else:
            rows = test.read(test.groups[number])
        return Part({"": scoring.table(rows.filter(~columns.rows_of(rules.excluded, rows)))}, {})

    return len(names or test.groups), part
