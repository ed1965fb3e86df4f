"""A rank of the `reranking` step. It needs no other rank."""

from collections.abc import Callable, Sequence

import pyarrow as pa
import torch

from rec_pipeline.config.impressions import ImpressionSettings
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import RowGroup, Shards
from rec_pipeline.evaluation.metrics import with_null_misses
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.evaluate import evaluate
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.policy import Policy
from rec_pipeline.tasks.recommend.sources.base import ItemRules
from rec_pipeline.tasks.recommend.sources.network.retriever import request_times
from rec_pipeline.tasks.recommend.sources.network.source import (
    load_for_test,
)


def test_reranked(job: Job, rank: Rank) -> Answer:
    return evaluate(_tester, job, rank)


def _tester(
    job: Job, device: torch.device, test: Shards, _: Sequence[RowGroup]
) -> Callable[[pa.Table], pa.Table]:
    project, settings = job.project, job.recipe.settings
    assert project.recommend.rerank
    ranker = Store(project.store_of(project.recommend.rerank.model)).open(
        "checkpoint", job.recipe.inputs["ranker"]
    )
    reranker = Reranker(
        ranker, settings["candidates"], device, ImpressionSettings.model_validate(settings["impressions"])
    )
    network, ids = load_for_test(job.input("checkpoint"), job.input("item_embeddings"), test.artifact, device)
    policy, rules = Policy(ids, network, reranker), ItemRules(project.recommend.filter_seen)
    users = read_parquet(test.artifact, "users.parquet")["user_id"].combine_chunks()

    def score(group: pa.Table) -> pa.Table:
        histories, targets = Sequences.from_arrow(group), group["target"].to_numpy()
        at, user_ids = request_times(group, test.artifact, project.evaluation)[0], users.take(histories.users)
        found = policy.recommend(histories, at, 0, rules, targets=targets, user_ids=user_ids)
        ranks = {
            "rank": with_null_misses(found.ranks),
            "retriever_rank": with_null_misses(found.source_ranks),
        }
        return pa.table({"user_id": user_ids, "item_id": ids.take(targets), **ranks})

    return score
