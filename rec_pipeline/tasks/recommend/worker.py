"""Retrieval's share of a rank's work."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline import progress
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import RowGroup, Shards
from rec_pipeline.evaluation.baselines import distinct
from rec_pipeline.launch.job import Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import Program
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.bundle import LISTS, Bundle
from rec_pipeline.tasks.recommend.features.encode import encode_texts
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.policy import Policy
from rec_pipeline.tasks.recommend.reranking_worker import test_reranked
from rec_pipeline.tasks.recommend.results import BASELINES, LIST_LENGTH, RESULTS
from rec_pipeline.tasks.recommend.sources.base import ItemRules
from rec_pipeline.tasks.recommend.sources.network.embed import embed_items
from rec_pipeline.tasks.recommend.sources.network.retriever import request_times
from rec_pipeline.tasks.recommend.sources.network.source import load_for_test
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.tasks.recommend.sources.popular import PopularSource

if TYPE_CHECKING:
    from lightning_fabric import Fabric

    from rec_pipeline.training.task import Trainable

PROGRAMS: Mapping[str, Program] = {
    "item_features": encode_texts,
    "item_embeddings": embed_items,
    "reranking": test_reranked,
}


def trainable(job: Job, training: Artifact, validation: Shards, fabric: "Fabric") -> "Trainable":
    from rec_pipeline.tasks.recommend.sources.network.training import (
        NetworkTraining,  # Only training pays for importing Fabric.
    )

    spec = NetworkSpec.of(job.recipe.settings)
    features = ItemFeatures(job.input("item_features")) if spec.features else None
    return NetworkTraining(job.project, spec, training, validation, features, fabric)


def tester(
    job: Job, device: torch.device, test: Shards, groups: Sequence[RowGroup]
) -> Callable[[pa.Table], pa.Table]:
    network, ids = load_for_test(job.input("checkpoint"), job.input("item_embeddings"), test.artifact, device)
    items, rules = read_parquet(test.artifact, "items.parquet"), ItemRules(job.project.recommend.filter_seen)
    policy = Policy(ids, network)
    baselines = [
        Policy(ids[: len(items)], PopularSource(items[counts].to_numpy())) for counts in BASELINES.values()
    ]

    def score(group: pa.Table) -> pa.Table:
        histories, targets = Sequences.from_arrow(group), group["target"].to_numpy()
        at, otherwise = request_times(group, test.artifact, job.project.evaluation)

        def ranks(policy: Policy, at: np.ndarray | int) -> np.ndarray:
            return policy.recommend(histories, at, 0, rules, targets=targets).ranks

        found = policy.recommend(histories, at, LIST_LENGTH, rules, targets=targets)
        barred = distinct(histories) if rules.filter_seen else histories.first(0)
        choices = network.retriever.size - barred.count(network.to_network[barred.items] >= 0)
        columns = [
            histories.users,
            targets,
            group["target_time"],
            histories.lengths,
            found.ranks,
            ranks(policy, otherwise) if network.retriever.reads_times else found.ranks,
            np.where(np.isfinite(found.ranks), choices, np.inf),
            pa.FixedSizeListArray.from_arrays(network.to_network[found.items].ravel(), LIST_LENGTH),
            *(ranks(baseline, at) for baseline in baselines),
        ]
        return pa.table(columns, schema=RESULTS)

    return score


def lists(job: Job, rank: Rank, rules: Rules, counts: dict[str, int]) -> Iterator[pa.Table]:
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
        histories = Sequences.from_arrow(table).renumber(to_bundle)
        histories = histories.take(np.flatnonzero(~excluded[histories.users]))
        yield bundle.lists(user_ids.take(histories.users), histories, job.project.recommend.k)
        counts["users"] += len(histories)
        progress.report("Recommending", counts["users"], total)
