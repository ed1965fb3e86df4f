"""Retrieval's share of a rank's work."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline import progress
from rec_pipeline.data.features.stored import ItemFeatures
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import RowGroup, Shards
from rec_pipeline.evaluation.baselines import Popularity, distinct
from rec_pipeline.evaluation.results import BASELINES, LIST_LENGTH, RESULTS
from rec_pipeline.serving.bundle import LISTS, Bundle
from rec_pipeline.serving.reranking import Reranker
from rec_pipeline.steps.job import Job
from rec_pipeline.steps.recommendations import rules_of
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.retrieval.blueprint import Blueprint
from rec_pipeline.tasks.retrieval.retriever import load_retriever, renumber, request_times
from rec_pipeline.worker.rank import Rank

if TYPE_CHECKING:
    from lightning_fabric import Fabric

    from rec_pipeline.training.task import Task


def training_task(job: Job, training: Artifact, validation: Shards, fabric: "Fabric") -> "Task":
    from rec_pipeline.tasks.retrieval.task import RetrievalTask  # Only training pays for importing Fabric.

    blueprint = Blueprint.of(job.recipe.settings)
    features = ItemFeatures(job.input("item_features")) if blueprint.features else None
    return RetrievalTask(job.project, blueprint, training, validation, features, fabric)


def tester(
    job: Job, device: torch.device, test: Shards, groups: Sequence[RowGroup]
) -> Callable[[pa.Table], pa.Table]:
    retriever, known = load_retriever(job.input("checkpoint"), job.input("item_embeddings"), device)
    items, filter_seen = read_parquet(test.artifact, "items.parquet"), job.project.recommend.filter_seen
    to_model = numbers_in(items["item_id"], known)
    baselines = [Popularity(items[counts].to_numpy()) for counts in BASELINES.values()]

    def score(group: pa.Table) -> pa.Table:
        histories, targets = Sequences.from_arrow(group), group["target"].to_numpy()
        rank = partial(
            retriever.rank, renumber(histories, to_model), filter_seen=filter_seen, targets=to_model[targets]
        )
        at, otherwise = request_times(group, test.artifact, job.project.evaluation)
        ranking = rank(at, k=LIST_LENGTH)
        barred = distinct(histories) if filter_seen else histories.first(0)
        choices = len(known) - barred.count(to_model[barred.items] >= 0)
        columns = [
            histories.users,
            targets,
            group["target_time"],
            histories.lengths,
            ranking.ranks,
            rank(otherwise).ranks if retriever.reads_times else ranking.ranks,
            np.where(np.isfinite(ranking.ranks), choices, np.inf),
            pa.FixedSizeListArray.from_arrays(ranking.items.ravel(), LIST_LENGTH),
            *(baseline.ranks(targets, barred) for baseline in baselines),
        ]
        return pa.table(columns, schema=RESULTS)

    return score


def lists(job: Job, rank: Rank, counts: dict[str, int]) -> Iterator[pa.Table]:
    rules = rules_of(job)
    device, reranker = torch.device(rank.device), None
    if (rerank := job.project.recommend.rerank) and (version := job.recipe.inputs.get("ranker")):
        ranker = Store(job.project.store_of(rerank.model)).open("bundle", version)
        reranker = Reranker(ranker, rerank.candidates, device)
    dataset, bundle = job.input("dataset"), Bundle(job.input("bundle"), device, rules, reranker)
    user_ids = read_parquet(dataset, "users.parquet")["user_id"].combine_chunks()
    excluded = rules.excluded.among(user_ids)  # They can have grown since the dataset was built.
    to_bundle = numbers_in(
        read_parquet(dataset, "items.parquet", ["item_id"])["item_id"], bundle.items["item_id"]
    )
    shards, counts["users"] = Shards(dataset, "histories"), 0
    total = sum(group.rows for group in shards.groups[rank.number :: rank.placement.ranks])
    yield LISTS.empty_table()
    for _, table in shards.scan(rank.number, rank.placement.ranks):
        histories = renumber(Sequences.from_arrow(table), to_bundle)
        histories = histories.take(np.flatnonzero(~excluded[histories.users]))
        yield bundle.lists(user_ids.take(histories.users), histories, job.project.recommend.k)
        counts["users"] += len(histories)
        progress.report("Recommending", counts["users"], total)
