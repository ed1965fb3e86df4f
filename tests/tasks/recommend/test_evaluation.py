"""The reported figures, against a computation from the events and the lists."""

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rec_pipeline.config.outputs import SOURCE_NAMES, EvaluationSettings
from rec_pipeline.data.shards import Shards
from rec_pipeline.tasks.recommend import blend_worker, trees
from rec_pipeline.tasks.recommend.backtest import Backtest
from rec_pipeline.tasks.recommend.blend import TREES
from rec_pipeline.tasks.recommend.evaluation_step import intervals
from rec_pipeline.tasks.recommend.results import Ranks
from rec_pipeline.tasks.recommend.sources.base import ItemRules
from tests.data.datasets import DAY
from tests.tasks.recommend.grocer import CPU, END, TEST_CUTS, WEEK, Run


def next_periods(log, types=("Purchase", "View")):
    """By user and cut: the items that the user had had, and those that followed within the week."""
    found = {}
    for cut in TEST_CUTS:
        had = log[log.timestamp < cut].groupby("user_id").item_id.agg(set)
        period = log[log.timestamp.between(cut, cut + WEEK - 1) & log.event_type.isin(types)]
        found |= {
            (user, cut): (had[user], set(own))
            for user, own in period.groupby("user_id").item_id
            if user in had
        }
    return found


def lists_of(run):
    return run.ranks.set_index(["user_id", "cut"])["top_items"].dropna().map(list).to_dict()


def figures(lists, targets):
    def of(listed, wanted):
        ranks = [rank for rank, one in enumerate(listed, 1) if one in wanted]
        ideal = sum(1 / math.log2(rank + 1) for rank in range(1, min(len(wanted), 10) + 1))
        return {
            "ndcg@10": sum(1 / math.log2(rank + 1) for rank in ranks) / ideal,
            "precision@10": len(ranks) / 10,
            "recall@10": len(ranks) / len(wanted),
            "mrr@10": 1 / min(ranks, default=math.inf),
        }

    return (
        pd.DataFrame([of(lists[key], wanted) for key, wanted in targets.items() if wanted]).mean().to_dict()
    )


def assert_reported(reported, expected):
    assert {name: reported[name] for name in expected} == pytest.approx(expected)


def test_the_metrics_and_their_slices_are_those_of_the_next_periods(grocer):
    facts, lists, periods = grocer.evaluation.facts, lists_of(grocer), next_periods(grocer.log)
    assert lists.keys() == periods.keys() and {len(set(one)) for one in lists.values()} == {10}
    assert (facts["periods"], facts["users"]) == (2, len({user for user, _ in periods}))
    assert_reported(facts["metrics"], figures(lists, {key: new for key, (_, new) in periods.items()}))
    for name, part in (("repeats", set.intersection), ("new_to_user", set.difference)):
        targets = {key: part(new, had) for key, (had, new) in periods.items()}
        assert_reported(facts["slices"][name]["model"], figures(lists, targets))


def test_with_filter_seen_repeats_are_neither_listed_nor_targets(new_only):
    lists, periods = lists_of(new_only), next_periods(new_only.log)
    targets = {key: new - had for key, (had, new) in periods.items() if new - had}
    assert lists.keys() == targets.keys() < periods.keys()
    assert all(periods[key][0].isdisjoint(listed) for key, listed in lists.items())
    assert_reported(new_only.evaluation.facts["metrics"], figures(lists, targets))


def test_the_order_of_a_baskets_lines_changes_no_figure(lab, grocer):
    by_item, shuffled = (
        Run(lab, log.sort_values("timestamp", kind="stable"))
        for log in (
            grocer.log.sort_values("item_id", ascending=False),
            grocer.log.sample(frac=1, random_state=0),
        )
    )
    assert by_item.dataset.manifest.files == grocer.dataset.manifest.files
    assert shuffled.evaluation.facts["metrics"] == grocer.evaluation.facts["metrics"]


def test_the_bootstrap_draws_users_and_not_their_periods():
    def interval(periods):
        rows = [
            {"user_id": str(user), "target_time": period, "rank": None if user % 2 else 1}
            for period in range(periods)
            for user in range(100)
        ]
        return intervals(Ranks(pa.Table.from_pylist(rows)), "model", EvaluationSettings())["recall@10"]

    assert interval(4) == interval(1) == pytest.approx([0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05], abs=0.015)


def test_the_blend_beats_every_source_and_baseline(grocer):
    facts = grocer.evaluation.facts
    assert (
        list(facts["sources"])
        == facts["blend"]["sources"]
        == list(facts["contributions"])
        == list(SOURCE_NAMES)
    )
    assert list(facts["baselines"]) == ["popular", "recent_popular", "buy_again", "ease"]
    assert facts["metrics"]["ndcg@10"] > max(
        one["ndcg@10"] for one in (facts["sources"] | facts["baselines"]).values()
    )
    assert all(0 <= one["proposed_alone"] <= one["proposed"] <= 1 for one in facts["contributions"].values())


def test_with_too_few_labels_the_blend_gives_way_to_its_best_source(lab, grocer):
    run = Run(lab, grocer.log, "split.max_validation_users=40", "split.max_test_users=40")
    blend, facts = run.blend.facts, run.evaluation.facts
    [best] = blend["sources"]
    assert blend["validation"][best] == max(blend["validation"].values())
    assert "too few" in blend["reason"] and not run.blend.names(TREES)
    assert_reported(facts["metrics"], facts["sources"][best])


def test_a_blend_does_not_give_way_because_its_rough_trees_lose(grocer, monkeypatch):
    inputs = {"dataset": grocer.dataset, "sources": grocer.sources, "checkpoint": grocer.checkpoint}
    job = SimpleNamespace(input=(inputs | {"item_embeddings": grocer.embeddings}).get)
    names, validation = list(SOURCE_NAMES), Shards(grocer.dataset, "validation")
    batches = list(
        blend_worker._batches(Backtest(job, CPU, names), names, ItemRules(False), "as_of", validation, 4)
    )
    monkeypatch.setattr(trees, "_ROUGH", {"num_iterations": 1, "min_data_in_leaf": 10**6})
    assert (
        blend_worker._choose(names, [(one.fold, one.examples()) for one in batches], batches).sources == names
    )


def test_the_blend_adds_trees_with_the_network_trees_without_it_and_its_logit(grocer):
    stored = trees.Trees.from_json(grocer.blend.read(TREES))
    halves = [trees.Trees(model, stored.features) for model in (stored.model, stored.without_network)]
    assert [any("model" in name for name in one.gains()) for one in halves] == [True, False]
    features = {name: np.random.default_rng(0).random(50, np.float32) for name in stored.features}
    logits = np.arange(50, dtype=np.float32)
    assert stored.score(features | {"model_logit": logits + 1e-3}, 50) == pytest.approx(
        sum(one.score(features, 50) for one in halves) + logits / 4, abs=1e-5
    )


def test_purchases_are_predicted_from_views(lab, grocer):
    run = Run(lab, grocer.log, "recommend.target_events=[purchase]", "recommend.sources=[buy_again,trending]")
    lists, periods = lists_of(run), next_periods(run.log, ["Purchase"])
    assert lists.keys() == periods.keys()
    assert_reported(
        run.evaluation.facts["metrics"], figures(lists, {key: new for key, (_, new) in periods.items()})
    )
    views = run.log[run.log.event_type == "View"]
    last_viewed = {cut: views[views.timestamp < cut].groupby("user_id").item_id.last() for cut in TEST_CUTS}
    assert np.mean([last_viewed[cut][user] in listed[:3] for (user, cut), listed in lists.items()]) > 0.7


def test_sessions_that_never_return_are_tested_on_the_rest_of_the_session(lab, grocer):
    log = grocer.log.assign(user_id=grocer.log.user_id + "/" + (grocer.log.timestamp // DAY).astype(str))
    log["timestamp"] += log.groupby("user_id").cumcount()
    run = Run(lab, log, "split.max_validation_users=100", "recommend.filter_seen=true")
    assert run.dataset.facts["periods"]["sessions"]
    sessions = log[log.timestamp.between(TEST_CUTS[0], END - 1)].groupby("user_id").item_id.agg(list)
    tested = run.ranks.dropna(subset="top_items").set_index("user_id")
    assert set(tested.index) <= set(sessions.index) and len(tested) > 0.95 * (sessions.map(len) > 1).sum()
    rest = {
        user: set(sessions[user][n:]) - set(sessions[user][:n]) for user, n in tested.history_events.items()
    }
    assert run.ranks.groupby("user_id").item_id.agg(set).to_dict() == rest
    assert_reported(run.evaluation.facts["metrics"], figures(tested.top_items, rest))
