"""Every source under its contract, and what each gives on a few events."""

from dataclasses import replace

import numpy as np
import pytest

from rec_pipeline.config.outputs import SOURCE_NAMES
from rec_pipeline.data import sequences as data
from rec_pipeline.tasks.recommend.sources import ease, neighbours, pair_log
from rec_pipeline.tasks.recommend.sources.counted import Cut, Past
from rec_pipeline.tasks.recommend.sources.pair_log import PairLog
from rec_pipeline.tasks.recommend.sources.registry import COUNTED
from rec_pipeline.testing.source import CandidatesContract, Frozen, SourceContract, asking, fitted
from tests.sequences import sequences
from tests.tasks.recommend.grocer import TEST_CUTS, UNSOLD, catalogue, item


class InTheGrocers:
    """Reuses the session's counts, and its network."""

    @pytest.fixture(scope="class")
    @classmethod
    def frozen(cls, grocer):
        source = grocer.at(TEST_CUTS[-1])[0].sources["model"] if cls.name == "model" else None
        return Frozen.of(grocer.project, grocer.dataset, grocer.sources, cls.name, source)


class CountedContract(InTheGrocers, SourceContract):
    pass


def histories_of(*users):
    """`"a0 b1.5"` is a user with the item a at the start of day 0, and b at noon on day 1."""
    events = [user.split() for user in users]
    rows = sequences([[ord(event[0]) - ord("a") for event in own] for own in events])
    return replace(
        rows, times=np.array([float(one[1:]) * data.DAY for own in events for one in own], np.int64)
    )


def listed(name, log, history, day=30):
    """The source's items after that history, best first, and their scores."""
    past = histories_of(*log)
    cut = Cut(time=day * data.DAY, horizon_days=7, items=past.items.max() + 1)
    found = fitted(name, past, cut).candidates(asking(histories_of(history), cut), cut.items)
    return {
        chr(ord("a") + one): score
        for one, score in zip(found.items[0], found.scores[0], strict=True)
        if one >= 0
    }


class TestModel(InTheGrocers, CandidatesContract):
    name = "model"


class TestBuyAgain(CountedContract):
    name = "buy_again"

    def test_it_counts_days_and_prefers_the_later(self):
        history = "a1 b27 b28 c29 c29 c29.5"
        assert list(listed(self.name, [history, "d29"], history)) == ["b", "c", "a"]


class TestTrending(CountedContract):
    name = "trending"
    personal = False

    def test_it_counts_users_and_not_events(self):
        log = [*["a29"] * 3, *["b29"] * 2, "c29 " * 100]
        assert list(listed(self.name, log, "")) == ["a", "b", "c"]

    def test_it_follows_a_rise_where_that_has_paid(self):
        log = [*["a5"] * 9, *["b22"] * 4, *["b24"] * 2, *["c29"] * 4]
        assert next(iter(listed(self.name, log, ""))) == "c"

    def test_one_user_just_before_midnight_does_not_outweigh_the_days_crowd(self):
        paid_by_the_hour = [*["a22.7"] * 20, *["b22.99"] * 3, *["b24"] * 5]
        log = [*paid_by_the_hour, *["c29.7"] * 20, "d29.999"]
        assert next(iter(listed(self.name, log, ""))) == "c"


class TestCoOccurrence(CountedContract):
    name = "co_occurrence"

    def test_what_follows_counts_more_than_what_came_before(self):
        assert list(listed(self.name, [*["a1 b2", "b1 c2"] * 3, "d1"], "b29")) == ["c", "a"]

    def test_a_user_counts_once_for_a_pair(self):
        devoted = " ".join(f"a{day} b{day}" for day in range(20))
        assert list(listed(self.name, [devoted, "a1 c1", "a1 c1"], "a29")) == ["c", "b"]

    def test_in_a_large_log_one_users_pair_counts_only_while_it_is_fresh(self, monkeypatch):
        log = ["a1 b1", "a2 c2", "a3 c3", "a20 d20"]
        assert set(listed(self.name, log, "a29")) == {"b", "c", "d"}
        monkeypatch.setattr(neighbours, "_FRESH", 2)
        assert set(listed(self.name, log, "a29")) == {"c", "d"}

    def test_cuts_that_are_counted_together_and_in_pieces_equal_each_alone(self, monkeypatch, tmp_path):
        monkeypatch.setattr(neighbours, "_FRESH", 150)
        random = np.random.default_rng(0)
        rows = sequences(random.integers(200, size=(40, 15)).tolist())
        rows = replace(rows, times=np.sort(random.integers(30, size=(40, 15))).ravel() * data.DAY)

        def pasts(parts, days):
            (folder := tmp_path / str(days)).mkdir()
            log = PairLog(folder, parts, 200, None)
            for time in np.array(days) * data.DAY:
                yield Past(log, None, Cut(time=time, horizon_days=7, items=log.items_before(time).sum()))

        source, days = COUNTED[self.name], [10, 20, 30]
        alone = [source.fit(*pasts([rows.where(rows.times < day * data.DAY)], [day])) for day in days]
        monkeypatch.setattr(pair_log, "_CHUNK_EVENTS", 100)
        monkeypatch.setattr(neighbours, "_PLACES_AT_ONCE", 50)
        together = source.fit_each(list(pasts([rows.slice(n, n + 10) for n in range(0, 40, 10)], days)))
        np.testing.assert_equal(list(together), alone)


class TestEase(CountedContract):
    name = "ease"

    @pytest.mark.parametrize("dense_from", [2, 100])
    def test_it_equals_the_closed_form(self, monkeypatch, dense_from):
        monkeypatch.setattr(ease, "_DENSE_FROM", dense_from)
        had = np.random.default_rng(0).random((400, 6)) < np.linspace(0.2, 0.6, 6)
        log = [" ".join(f"{letter}1 {letter}1" for letter in np.array(list("abcdef"))[row]) for row in had]
        inverse = np.linalg.inv(had.T @ had.astype(float) + ease._RIDGE * np.eye(6))
        weights = np.eye(6) - inverse / np.diag(inverse)
        expected = dict(zip("abcdef", weights[[0, 3]].mean(0), strict=True))
        assert listed(self.name, log, "a29 d29") == pytest.approx(expected, rel=2e-3)


class TestContent(CountedContract):
    name = "content"

    def test_it_proposes_an_item_without_events_to_those_who_had_its_like(self, frozen):
        ids, titles = frozen.ids.to_pylist(), catalogue().set_index("item_id")["title"]
        assert titles[UNSOLD] == titles[item(3)] and not {*titles[UNSOLD].split()} & {"bread", "brand0"}
        found = frozen.source.candidates(
            asking(sequences([[ids.index(item(n))] for n in (3, 0)]), frozen.cut), 20
        )
        assert [ids.index(UNSOLD) in items for items in found.items] == [True, False]


def test_every_source_has_a_contract():
    contracts = [*InTheGrocers.__subclasses__(), *CountedContract.__subclasses__()]
    assert {one.name for one in contracts if one is not CountedContract} == set(SOURCE_NAMES)
