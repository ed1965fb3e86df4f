"""What every source of candidates must do, and what each gives on a few events."""

from dataclasses import replace

import duckdb
import numpy as np
import pytest

from rec_pipeline.config.outputs import SOURCE_NAMES
from rec_pipeline.data import sequences as data
from rec_pipeline.storage import files
from rec_pipeline.tasks.recommend.sources import ease, neighbours, pair_log
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from rec_pipeline.tasks.recommend.sources.counted import Cut, Past
from rec_pipeline.tasks.recommend.sources.pair_log import PairLog
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, keys_of
from rec_pipeline.tasks.recommend.sources.registry import COUNTED
from rec_pipeline.tasks.recommend.sources.terms import read_terms
from tests.sequences import sequences
from tests.tasks.recommend.grocer import TEST_CUTS, UNSOLD, catalogue, item

CUT = TEST_CUTS[0] * 10**6
ANY = ItemRules(filter_seen=False)


@pytest.fixture(scope="module")
def frozen(grocer):
    return grocer.at(TEST_CUTS[0])


def asking(histories, rules=ANY, at=CUT):
    return Query(histories, np.full(len(histories), at), rules)


def answers(source, histories, items):
    """All that the source tells of each user, as arrays of `[users, any]`."""
    query, users = asking(histories), len(histories)
    pairs = Pairs(keys_of(np.arange(users)[:, None], np.arange(items)).ravel())
    found = source.candidates(query, 20)
    return {
        "items": found.items,
        "scores": found.scores,
        **{f"proposed by {name}": own for name, own in source.proposals(query).items()},
        **{name: own.reshape(users, items) for name, own in source.features(query, pairs).items()},
    }


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        np.testing.assert_allclose(values, theirs[name], rtol=1e-5, atol=1e-5, err_msg=name)


class SourceContract:
    """A new source gets a subclass. It is asked as a backtest has it: loaded from the store, at a cut."""

    name: str

    @pytest.fixture(autouse=True)
    def _at_the_cut(self, frozen):
        at_cut, _, histories = frozen
        self.source, self.ids, self.histories = (
            at_cut.sources[self.name],
            at_cut.item_ids,
            histories.slice(0, 12),
        )

    def test_it_beats_chance(self, grocer):
        facts = grocer.evaluation.facts
        assert facts["sources"][self.name]["recall@10"] > 1.1 * 10 / len(self.ids)

    @pytest.mark.parametrize("filter_seen", [False, True])
    def test_its_candidates_are_its_best_within_the_rules(self, filter_seen):
        offered, histories = np.arange(len(self.ids)) % 3 > 0, self.histories
        everything = self.source.candidates(asking(histories), len(self.ids))
        found = self.source.candidates(query := asking(histories, ItemRules(filter_seen, offered)), 5)
        assert (everything.scores[:, :-1] >= everything.scores[:, 1:]).all()
        assert np.array_equal(np.isfinite(found.scores), found.items >= 0)
        for row, items in enumerate(everything.items.tolist()):
            seen = histories.take([row]).items if filter_seen else ()
            allowed = [one for one in items if one >= 0 and offered[one] and one not in seen]
            assert len(set(allowed)) == len(allowed)
            assert found.items[row].tolist() == [*allowed, *[-1] * 5][:5]
            for proposed in self.source.proposals(query).values():
                assert all(offered[one] and one not in seen for one in proposed[row] if one >= 0)
        assert np.array_equal(next(iter(self.source.proposals(query).values()))[:, :5], found.items)

    def test_the_other_users_in_a_batch_change_nothing(self):
        histories = self.histories.first(np.where(np.arange(12) == 5, 0, self.histories.lengths))
        together = answers(self.source, histories, len(self.ids))
        for row in range(len(histories)):
            alone = answers(self.source, histories.take([row]), len(self.ids))
            assert_same(alone, {name: values[[row]] for name, values in together.items()})

    def test_unknown_items_are_skipped(self):
        unknown = np.arange(len(self.histories.items)) % 3 == 0
        marked = replace(self.histories, items=np.where(unknown, -1, self.histories.items))
        assert_same(*(answers(self.source, one, len(self.ids)) for one in (marked, marked.where(~unknown))))

    def test_a_history_without_a_known_item_gets_no_personal_list(self):
        histories = sequences([[], [-1, -1]])
        found = answers(self.source, histories, len(self.ids))
        assert (found["items"][0] == found["items"][1]).all()
        assert (found["items"] < 0).all() != (self.name == "trending")

    def test_no_users_get_no_lists(self):
        assert answers(self.source, sequences([]), len(self.ids))["items"].shape == (0, 20)


class CountedContract(SourceContract):
    def test_the_order_within_a_basket_changes_nothing(self):
        own = self.histories
        rows = np.arange(len(own)).repeat(own.lengths)
        order = np.lexsort((-np.arange(len(rows)), own.times, rows))
        columns = {name: values[order] for name, values in own.columns.items()}
        backwards = replace(own, items=own.items[order], columns=columns)
        assert (backwards.items != own.items).any()
        assert_same(*(answers(self.source, one, len(self.ids)) for one in (own, backwards)))

    def test_what_is_stored_equals_a_fit_on_the_past_alone(self, grocer, frozen):
        _, _, past = frozen
        # The order of a basket's lines is a hash of the dataset's numbers, so those are handed over.
        numbers = np.flatnonzero(frozen[0].numbers >= 0)
        back = np.full(len(self.ids), -1)
        back[frozen[0].numbers[numbers]] = numbers
        terms = read_terms(grocer.project.data, grocer.project.features).of(self.ids)
        fresh = fitted(self.name, past.renumber(back), self.source.cut, terms)
        assert_same(*(answers(one, self.histories, len(self.ids)) for one in (fresh, self.source)))


def fitted(name, histories, cut, terms=None):
    with files.scratch_folder() as scratch, duckdb.connect(config={"threads": 1}) as database:
        log = PairLog(scratch, [histories], histories.items.max() + 1, None)
        return COUNTED[name](cut, COUNTED[name].fit(Past(log, database, cut, terms)))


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
    found = fitted(name, past, cut).candidates(asking(histories_of(history), at=cut.time), cut.items)
    return {
        chr(ord("a") + one): score
        for one, score in zip(found.items[0], found.scores[0], strict=True)
        if one >= 0
    }


class TestModel(SourceContract):
    name = "model"


class TestBuyAgain(CountedContract):
    name = "buy_again"

    def test_it_counts_days_and_prefers_the_later(self):
        history = "a1 b27 b28 c29 c29 c29.5"
        assert list(listed(self.name, [history, "d29"], history)) == ["b", "c", "a"]


class TestTrending(CountedContract):
    name = "trending"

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

    def test_it_equals_the_closed_form(self):
        had = np.random.default_rng(0).random((400, 6)) < np.linspace(0.2, 0.6, 6)
        log = [" ".join(f"{letter}1 {letter}1" for letter in np.array(list("abcdef"))[row]) for row in had]
        inverse = np.linalg.inv(had.T @ had.astype(float) + ease._RIDGE * np.eye(6))
        weights = np.eye(6) - inverse / np.diag(inverse)
        expected = dict(zip("abcdef", weights[[0, 3]].mean(0), strict=True))
        assert listed(self.name, log, "a29 d29") == pytest.approx(expected, rel=2e-3)


class TestContent(CountedContract):
    name = "content"

    def test_it_proposes_an_item_without_events_to_those_who_had_its_like(self):
        ids, titles = self.ids.to_pylist(), catalogue().set_index("item_id")["title"]
        assert titles[UNSOLD] == titles[item(3)] and not {*titles[UNSOLD].split()} & {"bread", "brand0"}
        found = self.source.candidates(asking(sequences([[ids.index(item(n))] for n in (3, 0)])), 20)
        assert [ids.index(UNSOLD) in items for items in found.items] == [True, False]


def test_every_source_has_a_contract():
    contracts = [*SourceContract.__subclasses__(), *CountedContract.__subclasses__()]
    assert {one.name for one in contracts if one is not CountedContract} == set(SOURCE_NAMES)
