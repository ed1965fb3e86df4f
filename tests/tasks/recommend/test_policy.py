import numpy as np
import pandas as pd
import pyarrow as pa

from rec_pipeline import Recommender
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.policy import Policy
from rec_pipeline.tasks.recommend.sources.base import ItemRules
from rec_pipeline.tasks.recommend.sources.popular import PopularSource
from rec_pipeline.tasks.registry import open_pipeline
from tests.sequences import sequences

IDS = pa.array(list("abcde"))
POPULAR = PopularSource(np.array([5, 9, 5, 1, 0]))
UNSEEN = ItemRules(filter_seen=True)


class OnlyForTheActive(PopularSource):
    def covers(self, histories):
        return histories.lengths > 0


class Backwards:
    """Prefers the later item."""

    candidates = 3

    def scores(self, user_ids, histories, item_ids, candidates, context):
        return np.where(candidates >= 0, candidates, -np.inf).astype(np.float32)


def test_a_baseline_is_a_policy_of_one_source():
    histories, targets = sequences([[], [1, 1, -1], [0]]), np.array([2, 2, 0])
    found = Policy(IDS, POPULAR).recommend(histories, 0, 3, UNSEEN, targets=targets)
    assert found.items.tolist() == [[1, 0, 2], [0, 2, 3], [1, 2, 3]]
    assert found.ranks.tolist() == [3, 2, np.inf], "a tie counts against the target, and a seen one is a miss"


def test_the_rules_hold_for_lists_and_ranks_alike():
    rules = ItemRules(filter_seen=False, offered=np.array([True, False, False, True, False]))
    found = Policy(IDS, POPULAR).recommend(sequences([[0], [0]]), 0, 3, rules, targets=np.array([3, 1]))
    assert found.items.tolist() == [[0, 3, -1]] * 2 and found.ranks.tolist() == [2, np.inf]


def test_a_ranker_orders_the_candidates_and_cannot_reach_past_them():
    policy = Policy(IDS, POPULAR, Backwards())
    found = policy.recommend(sequences([[], []]), 0, 2, UNSEEN, targets=np.array([1, 3]))
    assert found.items.tolist() == [[2, 1]] * 2
    assert found.ranks.tolist() == [2, np.inf] and found.source_ranks.tolist() == [1, 4]


def test_the_fallback_serves_whom_the_source_does_not_cover():
    policy = Policy(IDS, OnlyForTheActive(np.arange(5)), fallback=POPULAR)
    found = policy.recommend(sequences([[4], []]), 0, 2, UNSEEN)
    assert found.items.tolist() == [[3, 2], [1, 0]] and found.personalized.tolist() == [True, False]


def test_evaluation_gives_the_lists_that_are_served(lab, nights, nights_store):
    run = nights[-1]
    bundle = make_bundle(
        open_pipeline(lab.project(nights_store), launch=lab.pool), run.evaluation, run.checkpoint
    )
    tested = read_parquet(run.evaluation, "ranks.parquet").to_pandas().set_index("user_id")
    log = lab.log().sort_values("timestamp", kind="stable")
    histories = log[log.groupby("user_id").cumcount() < log["user_id"].map(tested["history_events"])]
    served = Recommender.load(bundle.uri).recommend(histories).groupby("user_id")["item_id"].agg(list)
    pd.testing.assert_series_equal(served, tested["top_items"].map(list).sort_index(), check_names=False)
