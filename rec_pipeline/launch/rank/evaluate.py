"""A rank of the `evaluation` step. It needs no other rank."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import pyarrow as pa
import torch

from rec_pipeline import progress
from rec_pipeline.data.shards import RowGroup, Shards
from rec_pipeline.launch.job import Answer, Job, group_result
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.storage import files
from rec_pipeline.storage.parquet import from_bytes, to_bytes
from rec_pipeline.training.memory import peak_memory

Tester = Callable[[Job, torch.device, Shards, Sequence[RowGroup]], Callable[[pa.Table], pa.Table]]


def evaluate(tester: Tester, job: Job, rank: Rank) -> Answer:
    """Leaves the results of each of this rank's test groups in the work folder."""
    device, test = torch.device(rank.device), Shards(job.input("dataset"), "test")
    share = range(rank.number, len(test.groups), rank.placement.ranks)
    missing = {group: test.groups[group] for group in share if not _is_kept(group_result(job.work, group))}
    score = tester(job, device, test, list(missing.values()))
    for done, (group, table) in enumerate(zip(missing, test.read_each(missing.values()), strict=True), 1):
        files.create(group_result(job.work, group), to_bytes(score(table)))
        progress.report("Evaluating", done, len(missing))
    return Answer(facts={"peak_memory_bytes": peak_memory(device)})


def _is_kept(uri: str) -> bool:
    """Whether an earlier attempt left an intact result. A damaged one is removed."""
    with suppress(FileNotFoundError):
        content = files.read_bytes(uri)
        with suppress(pa.ArrowException, OSError):
            return len(from_bytes(content)) > 0
        files.remove(uri)
    return False
