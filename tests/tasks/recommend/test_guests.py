"""Guests get no lists and are not learned from, but their baskets are counted."""

import numpy as np
import pandas as pd
import pytest

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from rec_pipeline.tasks.recommend.sources.counts import Counts
from tests.tasks.recommend.grocer import END, TEST_CUTS, Run, events, item

SOURCES = ("trending", "co_occurrence", "ease")
ORDERS = 30


def with_guests(log):
    """In the test's first week, guests buy a gift with item 0. A line's time is not that of its order.

    A crawler without an id views a rare item, far more often.
    """
    lines = [
        (None, item_id, TEST_CUTS[1] - 3600 * (order + 1) + line, "Purchase", 1, 2, f"guest-{order}")
        for order in range(ORDERS)
        for line, item_id in enumerate(["gift", item(0), item(0)])
    ]
    lines += [(None, "rare", TEST_CUTS[1] - second, "View", None, None, None) for second in range(1, 91)]
    return pd.concat([log, pd.DataFrame(lines, columns=log.columns)])


@pytest.fixture(scope="module")
def runs(lab):
    log = events(users=60)
    return [Run(lab, one, f"recommend.sources=[{','.join(SOURCES)}]") for one in (log, with_guests(log))]


def best_after(run, cut, source, item_id):
    counts = Counts.load(run.sources, cut * 10**6, SOURCES)
    ids, at = counts.items["item_id"].combine_chunks(), np.array([cut * 10**6])
    had = Sequences(
        np.zeros(1, np.int32), np.arange(2), numbers_in(ids.filter(np.equal(ids, item_id)), ids), at
    )
    found = counts.sources[source].candidates(Query(had, at, ItemRules(filter_seen=True)), 3)
    return ids.take(found.items[found.items >= 0]).to_pylist()


def test_guests_are_no_users(runs):
    without, ours = (run.dataset.facts for run in runs)
    assert ours["guest_events"] == 3 * ORDERS and without["guest_events"] == 0
    for name in ("users", "events", "items", "train_events", "windows", "periods"):
        assert ours[name] == without[name]


def test_their_orders_trend_and_pair_from_the_next_cut_on(runs):
    without, run = runs
    assert best_after(run, TEST_CUTS[1], "trending", item(0))[0] == "gift"
    assert best_after(run, END, "co_occurrence", item(0))[0] == "gift"
    assert best_after(run, END, "ease", item(0)) == best_after(without, END, "ease", item(0))
    for name in without.sources.names(f"counts/{pd.Timestamp(TEST_CUTS[0], unit='s').date()}/"):
        assert run.sources.read(name) == without.sources.read(name)


def test_an_order_counts_once(runs):
    counts = Counts.load(runs[1].sources, END * 10**6, SOURCES)
    assert counts.trending.all_time.counts[counts.items["item_id"].index("gift").as_py()] == ORDERS
