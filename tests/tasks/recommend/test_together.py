import duckdb
import numpy as np

from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.storage import files
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query, each_alone
from rec_pipeline.tasks.recommend.sources.counted import Cut, Past
from rec_pipeline.tasks.recommend.sources.pair_log import PairLog
from rec_pipeline.tasks.recommend.sources.together import Together

CUT, MINUTE = 100, 1 / 1440
VIEW = 1


def together(events, item=0, target_types=None):
    """From rows of `(user, item, day, order, type)`, of which the last two are 0 by default."""
    rows = np.array(sorted((*row, 0, 0)[:5] for row in events))
    users, items, orders, types = (rows[:, column].astype(int) for column in (0, 1, 3, 4))
    columns = {"orders": orders, "types": types}
    each = Sequences(users, np.arange(len(users) + 1), items, (rows[:, 2] * DAY).astype(int), columns)
    with files.scratch_folder() as scratch, duckdb.connect() as database:
        log = PairLog(scratch, [each], items.max() + 1, target_types)
        known = np.flatnonzero(log.items_before(CUT * DAY))
        cut = Cut(time=CUT * DAY, horizon_days=7, items=len(known))
        source = Together(cut, Together.fit(Past(log, database, cut)))
    query = Query(each_alone(known.searchsorted([item])), np.array([cut.time]), ItemRules(filter_seen=True))
    [found] = source.candidates(query, 5).items
    return known[found[found >= 0]].tolist()


def pairs(other, users, days=(90, 90), orders=(0, 0)):
    return [
        (user, item, day, order)
        for user in users
        for item, day, order in zip((0, other), days, orders, strict=True)
    ]


def test_baskets_come_before_what_the_same_users_had_however_often():
    assert together(pairs(1, range(9), (80, 90)) + pairs(2, [20]) + pairs(3, [21, 22])) == [3, 2, 1]


def test_an_order_is_a_basket_and_else_a_session_is():
    apart = pairs(1, range(4), orders=(7, 8)) + pairs(2, range(4, 7), (90, 90 + 31 * MINUTE))
    joined = pairs(3, [10, 11], (89, 90), (9, 9)) + pairs(4, [12], (90, 90 + 29 * MINUTE))
    assert together(apart + joined) == [3, 4, 1, 2]


def test_one_users_many_baskets_weigh_as_one():
    habit = [row for day in range(60, 99) for row in pairs(1, [0], (day, day))]
    assert together(habit + pairs(2, [1, 2])) == [2, 1]


def test_recent_and_small_baskets_weigh_more():
    assert together(pairs(1, [0], (1, 1)) + pairs(2, [1]))[0] == 2
    assert together([(0, item, 90) for item in range(4)] + pairs(4, [1]))[0] == 4


def test_only_target_events_before_the_cut_count():
    views = [(user, item, 90, 0, VIEW) for user in range(5) for item in (0, 1)]
    later = [(9, 2, 50), *pairs(2, range(10, 20), (CUT, CUT))]
    assert together(views + later + pairs(3, [30]), target_types=[0]) == [3]
    assert together(views, target_types=[0]) == [] == together([(0, 0, 90), (1, 1, 90)])
