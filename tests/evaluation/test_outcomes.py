"""Scoring and lift on files alone, with a synthetic shop that reacts to its lists."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

from rec_pipeline.data.sequences import DAY, end_of
from rec_pipeline.data.users import UserSet
from rec_pipeline.evaluation.outcomes.facts import Outcome, Score, Terms
from rec_pipeline.evaluation.outcomes.scoring import score_lists
from rec_pipeline.evaluation.outcomes.statistics import fall

TERMS = Terms(as_of=date(2024, 3, 1), days=7, targets="all", target_events=None, promised={"ndcg@10": 0.2})
CUT = end_of(TERMS.as_of)


@pytest.fixture
def score(tmp_path):
    def run(events, lists, excluded=(), others=None, main="for_you", **terms):
        paths = {}
        for name, frame in {"events": events, main: lists, **(others or {})}.items():
            paths[name] = [tmp_path / f"{name}[1].parquet"]
            frame.to_parquet(paths[name][0])
        return score_lists(
            paths.pop("events"), paths, TERMS.model_copy(update=terms), UserSet.of(excluded), 2**28
        )

    return run


def listed(**lists):
    rows = [(user, item, rank) for user, items in lists.items() for rank, item in enumerate(items, 1)]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rank"])


EVENTS = pd.DataFrame(
    [
        *((user, "a", CUT - 1, "view") for user in ("ann", "bob", "unlisted", "absent")),
        *[("ann", "a", CUT, "view"), ("ann", "c", CUT, "buy"), ("ann", "c", CUT + 1, "buy")],
        *[("ann", "z", CUT + 7 * DAY - 1, "view"), ("ann", "b", CUT + 7 * DAY, "buy")],
        *[("bob", "k", CUT, "view"), ("unlisted", "a", CUT, "view"), ("newcomer", "a", CUT, "buy")],
    ],
    columns=["user_id", "item_id", "time", "types"],
)
LISTS = listed(ann="abc", bob="abcdefghijk", absent="abc")
ANN = (1 + 1 / 2) / (1 + 1 / np.log2(3) + 1 / 2)


def test_returning_users_count_with_the_distinct_items_of_their_period(score):
    found = score(EVENTS, LISTS)
    assert (found.users, found.personalized.users, found.lift, found.interval) == (3, 2, None, None)
    assert [found.ndcg, found.precision, found.recall, found.mrr] == pytest.approx(
        [ANN / 3, 0.2 / 3, 2 / 9, 1 / 3]
    )
    assert found.personalized.ndcg == pytest.approx(ANN / 2)


@pytest.mark.parametrize(
    ("options", "users", "total"),
    [
        ({"targets": "new"}, 2, 0.5 / (1 + 1 / np.log2(3))),
        ({"targets": "repeats"}, 2, 1),
        ({"target_events": ["buy"]}, 1, 0.5),
        ({"targets": "repeats", "target_events": ["view"]}, 2, 1),
        ({"excluded": ["bob", "unlisted"]}, 1, ANN),
    ],
)
def test_what_counts(score, options, users, total):
    found = score(EVENTS, LISTS, **options)
    assert (found.users, found.ndcg) == (users, pytest.approx(total / users))


def test_each_kind_has_its_own_targets_and_nobody_has_no_score(score):
    kinds = score(EVENTS, LISTS, others={"buy_again": listed(ann="a"), "new_to_you": listed(bob="k")}).kinds
    assert {kind: (own.users, own.ndcg) for kind, own in kinds.items()} == dict.fromkeys(kinds, (2, 0.5))
    assert len(kinds) == 2 and score(EVENTS, LISTS, target_events=["it's"]).ndcg is None


def test_a_first_purchase_of_a_viewed_item_is_no_repeat(score):
    events = pd.concat([EVENTS, EVENTS[:1].assign(time=CUT, types="buy")])
    assert score(events, LISTS, targets="repeats", target_events=["buy"]).users == 0


def reacting_shop(seed, response, users=2000):
    """Each shopper buys from one of ten departments, and buys a listed item of it with the chance `response`.

    Personalized lists show that department, and the trending list one item of each. So a list adds
    `10 * response` or `response` purchases. Even without any, personalized lists predict far better.
    """
    random = np.random.default_rng(seed)
    department, held_out = random.integers(10, size=users), random.random(users) < 0.3
    items = np.where(held_out[:, None], np.arange(10) * 10, department[:, None] * 10 + np.arange(10))
    shopper = np.arange(users).repeat(10)
    lists = pd.DataFrame(
        {"user_id": shopper, "item_id": items.ravel(), "rank": np.tile(np.arange(1, 11), users)}
    )
    convinced = (items.ravel() // 10 == department[shopper]) & (random.random(users * 10) < response)
    anyway = np.arange(users).repeat(random.poisson(random.gamma(2, 0.5, users)))
    usual = pd.DataFrame(
        {"user_id": anyway, "item_id": department[anyway] * 10 + random.integers(10, size=len(anyway))}
    )
    past = pd.DataFrame({"user_id": np.arange(users), "item_id": department * 10, "time": CUT - DAY})
    period = pd.concat([usual, lists.loc[convinced, ["user_id", "item_id"]]]).assign(time=CUT + DAY)
    ids = {"user_id": str, "item_id": str}
    return pd.concat([past, period]).assign(values=5.0).astype(ids), lists.assign(
        holdout=held_out[shopper]
    ).astype(ids)


def test_a_planted_lift_is_found_with_welchs_interval(score):
    events, lists = reacting_shop(0, response=0.04)
    lift = score(events, lists).lift
    low, high = lift.events.interval
    assert 0 < low < 9 * 0.04 < high and lift.active.interval[0] > 0
    held_out = lists.groupby("user_id")["holdout"].first()
    bought = events.query("time > @CUT").groupby("user_id").size().reindex(held_out.index, fill_value=0)
    expected = ttest_ind(bought[~held_out], bought[held_out], equal_var=False).confidence_interval()
    assert (low, high) == pytest.approx(tuple(expected), abs=1e-3)
    assert (lift.treated_users, lift.held_out_users) == ((~held_out).sum(), held_out.sum())
    assert lift.value.difference == pytest.approx(5 * lift.events.difference)
    assert lift.events.relative == pytest.approx(bought[~held_out].mean() / bought[held_out].mean() - 1)


def test_better_predictions_alone_are_no_lift(score):
    """One interval in twenty misses by chance."""
    found = [score(*reacting_shop(seed, response=0, users=600)) for seed in range(12)]
    assert all(one.personalized.ndcg > 1.1 * one.ndcg for one in found)
    assert sum(low < 0 < high for low, high in (one.lift.events.interval for one in found)) >= 10


def test_buy_again_lists_get_no_lift(score):
    """Only buyers have one, so the groups are not alike. The same lists as `for_you` show a lift."""
    shop = reacting_shop(0, response=0.2, users=300)
    assert score(*shop).lift.events.interval[0] > 0
    found = score(*shop, main="buy_again", targets="repeats")
    assert found.lift is None and found.users > 0


def test_a_few_held_out_users_give_no_interval(score):
    lift = score(*reacting_shop(0, response=0.5, users=60)).lift
    assert 0 < lift.held_out_users < 30 and lift.events is None


def outcome(ndcg, margin=0.01, **terms):
    interval = margin and (ndcg - margin, ndcg + margin)
    own = Score(users=500, ndcg=ndcg, precision=0, recall=0, mrr=0, interval=interval)
    about = {"version": "", "bundle": "", "basis": "", "kinds": {}, "lift": None}
    return Outcome(**dict(TERMS) | terms, **dict(own), personalized=own, **about)


@pytest.mark.parametrize(
    ("ours", "earlier", "message"),
    [
        (outcome(0.13), [], "the evaluation promised 0.2000"),
        (outcome(0.13, margin=0.03), [], None),
        (outcome(0.13, margin=None), [], None),
        (outcome(0.13, promised=None), [], None),
        (outcome(0.13), [outcome(0.13)], None),
        (outcome(0.2), [outcome(0.3), outcome(0.1), outcome(0.4)], "earlier lists reached 0.3000"),
        (outcome(0.2), [outcome(0.4, days=14)], None),
    ],
)
def test_a_fall(ours, earlier, message):
    found = fall(ours, earlier, 0.25)
    assert message in found if message else found is None
