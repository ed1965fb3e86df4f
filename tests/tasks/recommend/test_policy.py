from dataclasses import replace

import numpy as np
import pyarrow as pa

from rec_pipeline.tasks.recommend.policy import Policy
from rec_pipeline.tasks.recommend.shape import Cap, Shape
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from rec_pipeline.tasks.recommend.sources.popular import PopularSource
from tests.sequences import sequences

IDS = pa.array(list("abcde"))
POPULAR = PopularSource(np.array([5, 9, 5, 1, 0]))
UNSEEN = ItemRules(filter_seen=True)


class OnlyForTheActive(PopularSource):
    def covers(self, histories):
        return histories.lengths > 0


class OnlyTheThird(PopularSource):
    def candidates(self, query, k):
        found = super().candidates(query, k)
        others = found.items != 2
        found.items[others], found.scores[others] = -1, -np.inf
        return found


class Credited(OnlyForTheActive):
    def candidates(self, query, k):
        return replace(super().candidates(query, k), origins=np.ones((len(query), k), np.uint32))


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
    assert found.ranks.tolist() == [2, np.inf]


def test_the_fill_serves_whom_the_source_does_not_cover():
    policy = Policy(IDS, OnlyForTheActive(np.arange(5)), fill=POPULAR)
    found = policy.recommend(sequences([[4], []]), 0, 2, UNSEEN)
    assert found.items.tolist() == [[3, 2], [1, 0]] and found.personalized.tolist() == [True, False]


def test_the_fill_completes_a_short_list_within_the_rules():
    policy = Policy(IDS, OnlyTheThird(np.array([0, 0, 7, 0, 0])), fill=POPULAR)
    rules = ItemRules(filter_seen=True, offered=np.array([True, True, True, False, True]))
    found = policy.recommend(sequences([[1], [2], [0, 1, 4]]), 0, 3, rules)
    assert found.items.tolist() == [[2, 0, 4], [1, 0, 4], [2, -1, -1]]
    assert found.scores.tolist() == [[7, 7, 7], [9, 5, 0], [7, -np.inf, -np.inf]]
    assert found.personalized.tolist() == [True, False, True]


def test_no_source_of_a_blend_is_credited_with_the_fill():
    found = Policy(IDS, Credited(np.arange(5)), fill=POPULAR).recommend(sequences([[4], []]), 0, 2, UNSEEN)
    assert found.origins.tolist() == [[1, 1], [0, 0]]


def test_only_bought_items_are_to_buy_again_and_seen_ones_are_not_new():
    history = replace(sequences([[3, 1, 0]]), columns={"types": np.array([0, 1, 0])})
    query = Query(history, np.zeros(1, int), ItemRules(filter_seen=False, bought_types=[0]))
    policy = Policy(IDS, POPULAR, fill=POPULAR)
    assert policy.answer(query, 3, Shape("buy_again")).items.tolist() == [[0, 3, -1]]
    assert policy.answer(query, 3, Shape("new_to_you")).items.tolist() == [[2, 4, -1]]


def test_a_cap_reaches_past_a_category_that_fills_the_top():
    popular, categories = PopularSource(np.arange(1000, 0, -1)), np.array([0] * 997 + [1, -1, -1])
    policy = Policy(pa.array(map(str, range(1000))), popular, fill=popular)
    query = Query(sequences([[0]]), np.zeros(1, int), UNSEEN)
    assert policy.answer(query, 6, Shape(cap=Cap(categories, 2))).items.tolist() == [
        [1, 2, 997, 998, 999, -1]
    ]


def test_the_holdout_has_a_buy_again_list_only_for_those_who_would_have_one():
    query = Query(sequences([[3], []]), np.zeros(2, int), ItemRules(filter_seen=False))
    policy = Policy(IDS, POPULAR, fill=POPULAR, holdout=0.999)
    found = policy.answer(query, 2, Shape("buy_again"), pa.array(["ann", "bob"]))
    assert found.held_out.all() and found.items.tolist() == [[1, 0], [-1, -1]]
