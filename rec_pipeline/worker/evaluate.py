"""A rank of the `evaluation` step. It needs no other rank."""

from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline import progress
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences, as_of_time
from rec_pipeline.data.shards import Shards
from rec_pipeline.evaluation.baselines import Popularity, distinct
from rec_pipeline.evaluation.results import BASELINES, LIST_LENGTH, RESULTS, group_result
from rec_pipeline.steps.job import Answer, Job
from rec_pipeline.storage import files
from rec_pipeline.storage.parquet import from_bytes, read_parquet, to_bytes
from rec_pipeline.tasks.retrieval.retriever import load_retriever, renumber
from rec_pipeline.training.memory import peak_memory
from rec_pipeline.worker.rank import Rank


def run(job: Job, rank: Rank) -> Answer:
    device = torch.device(rank.device)
    test = Shards(job.input("dataset"), "test")
    share = range(rank.number, len(test.groups), rank.placement.ranks)
    missing = [group for group in share if not _is_kept(group_result(job.work, group))]
    scorer = _Scorer(job, device)
    tables = test.read_each([test.groups[group] for group in missing])
    for done, (group, table) in enumerate(zip(missing, tables, strict=True), 1):
        files.create(group_result(job.work, group), to_bytes(scorer.score(table)))
        progress.report("Evaluating", done, len(missing))
    return Answer(facts={"peak_memory_bytes": peak_memory(device)})


def _is_kept(uri: str) -> bool:
    """Whether an earlier attempt left this result whole. A damaged one is removed."""
    with suppress(FileNotFoundError):
        content = files.read_bytes(uri)
        with suppress(pa.ArrowException, OSError):
            return from_bytes(content).schema == RESULTS
        files.remove(uri)
    return False


class _Scorer:
    def __init__(self, job: Job, device: torch.device) -> None:
        self._retriever, known = load_retriever(job.input("checkpoint"), job.input("item_embeddings"), device)
        items = read_parquet(job.input("dataset"), "items.parquet")
        self._known = len(known)
        self._to_model = numbers_in(items["item_id"], known)
        self._baselines = [Popularity(items[counts].to_numpy()) for counts in BASELINES.values()]
        self._filter_seen = job.project.recommend.filter_seen
        self._as_of = as_of_time(job.input("dataset").facts["last_day"])
        self._at_target = job.project.evaluation.request_time == "target"

    def score(self, group: pa.Table) -> pa.Table:
        histories, targets = Sequences.from_arrow(group), group["target"].to_numpy()
        rank = partial(
            self._retriever.rank,
            renumber(histories, self._to_model),
            filter_seen=self._filter_seen,
            targets=self._to_model[targets],
        )
        times = (group["target_time"].to_numpy(), self._as_of)
        at, otherwise = times if self._at_target else times[::-1]
        ranking = rank(at, k=LIST_LENGTH)
        barred = distinct(histories) if self._filter_seen else histories.first(0)
        choices = self._known - barred.count(self._to_model[barred.items] >= 0)
        columns = [
            histories.users,
            targets,
            group["target_time"],
            histories.lengths,
            ranking.ranks,
            rank(otherwise).ranks if self._retriever.reads_times else ranking.ranks,
            np.where(np.isfinite(ranking.ranks), choices, np.inf),
            pa.FixedSizeListArray.from_arrays(ranking.items.ravel(), LIST_LENGTH),
            *(baseline.ranks(targets, barred) for baseline in self._baselines),
        ]
        return pa.table(columns, schema=RESULTS)
