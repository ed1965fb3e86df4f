"""What every source of candidates must do."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rec_pipeline.config.loading import load_project
from rec_pipeline.config.project import Project
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.lifecycle.dataset import make_dataset, read_events
from rec_pipeline.lifecycle.dates import choose_as_of
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query, Source
from rec_pipeline.tasks.recommend.sources.counted import CountedSource, Cut, Past
from rec_pipeline.tasks.recommend.sources.counts import Counts
from rec_pipeline.tasks.recommend.sources.pair_log import PairLog
from rec_pipeline.tasks.recommend.sources.pairs import Pairs, keys_of
from rec_pipeline.tasks.recommend.sources.registry import source_class
from rec_pipeline.tasks.recommend.sources.terms import Terms, read_terms
from rec_pipeline.tasks.recommend.sources_step import count_sources
from rec_pipeline.tasks.registry import open_pipeline
from rec_pipeline.testing import grocer

_ANY = ItemRules(filter_seen=False)
_USERS = 12


@dataclass(frozen=True)
class Frozen:
    """A source as a backtest has it: loaded from the store, at the start of the last test period."""

    project: Project
    dataset: Artifact
    source: Source
    cut: Cut
    ids: pa.Array
    numbers: np.ndarray
    """Each item of the dataset's place in `ids`, or -1."""
    log: Sequences
    """All histories, in the dataset's numbers."""

    @classmethod
    def of(
        cls, project: Project, dataset: Artifact, counted: Artifact, name: str, source: Source | None = None
    ) -> Self:
        counts = Counts.load(counted, SequenceDatasetFacts.of(dataset).cuts("test")[-1], [name])
        ids = counts.items["item_id"].combine_chunks()
        numbers = numbers_in(read_parquet(dataset, "items.parquet")["item_id"], ids)
        log = Sequences.concatenate(
            [Sequences.from_arrow(one) for _, one in Shards(dataset, "histories").scan()]
        )
        return cls(project, dataset, source or counts.sources[name], counts.cut, ids, numbers, log)

    @property
    def past(self) -> Sequences:
        return self.log.where(self.log.times < self.cut.time).renumber(self.numbers)

    @property
    def some(self) -> Sequences:
        return self.past.occupied().slice(0, _USERS)

    def answers(self, histories: Sequences) -> dict[str, np.ndarray]:
        """All that the source tells of each user, as arrays of `[users, any]`."""
        source, query, shape = self.source, asking(histories, self.cut), (len(histories), len(self.ids))
        pairs = Pairs(keys_of(np.arange(shape[0])[:, None], np.arange(shape[1])).ravel())
        found = source.candidates(query, 20)
        return {
            "items": found.items,
            "scores": found.scores,
            **{f"proposed by {name}": own for name, own in source.proposals(query).items()},
            **{name: own.reshape(shape) for name, own in source.features(query, pairs).items()},
        }


def asking(histories: Sequences, cut: Cut, rules: ItemRules = _ANY) -> Query:
    return Query(histories, np.full(len(histories), cut.time), rules)


def fitted(name: str, histories: Sequences, cut: Cut, terms: Terms | None = None) -> CountedSource:
    with files.scratch_folder() as scratch, duckdb.connect(config={"threads": 1}) as database:
        log = PairLog(scratch, [histories], histories.items.max() + 1, cut.target_types)
        return source_class(name)(cut, source_class(name).fit(Past(log, database, cut, terms)))


def _assert_same(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> None:
    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        np.testing.assert_allclose(values, theirs[name], rtol=1e-5, atol=1e-5, err_msg=name)


class CandidatesContract:
    """What holds for the network too. A subclass has the fixture `frozen`."""

    name: ClassVar[str]
    personal: ClassVar[bool] = True
    """Whether it has no candidates for a user without a history."""

    def test_it_beats_chance(self, frozen: Frozen) -> None:
        log, cut = frozen.log, frozen.cut
        period = log.where((log.times >= cut.time) & (log.times < cut.time + cut.horizon_days * DAY))
        period = period.renumber(frozen.numbers)
        had = np.zeros((len(log), len(frozen.ids) + 1), bool)  # The last column serves -1.
        had[np.arange(len(log)).repeat(period.lengths), period.items] = True
        listed = frozen.source.candidates(asking(frozen.past, cut), 10).items
        hits = np.take_along_axis(had, listed, 1)[listed >= 0].sum()
        assert hits > 1.1 * (had[:, :-1].mean(1) * (listed >= 0).sum(1)).sum()

    @pytest.mark.parametrize("filter_seen", [False, True])
    def test_its_candidates_are_its_best_within_the_rules(self, frozen: Frozen, filter_seen: bool) -> None:
        source, offered, histories = frozen.source, np.arange(len(frozen.ids)) % 3 > 0, frozen.some
        everything = source.candidates(asking(histories, frozen.cut), len(frozen.ids))
        found = source.candidates(query := asking(histories, frozen.cut, ItemRules(filter_seen, offered)), 5)
        assert (everything.scores[:, :-1] >= everything.scores[:, 1:]).all()
        assert np.array_equal(np.isfinite(found.scores), found.items >= 0)
        for row, items in enumerate(everything.items.tolist()):
            seen = histories.slice(row, row + 1).items.tolist() if filter_seen else []
            allowed = [one for one in items if one >= 0 and offered[one] and one not in seen]
            assert len(set(allowed)) == len(allowed)
            assert found.items[row].tolist() == [*allowed, *[-1] * 5][:5]
            for proposed in source.proposals(query).values():
                assert all(offered[one] and one not in seen for one in proposed[row] if one >= 0)
        first = next(iter(source.proposals(query).values()))[:, :5]
        assert np.array_equal(first, found.items[:, : first.shape[1]])

    def test_the_other_users_in_a_batch_change_nothing(self, frozen: Frozen) -> None:
        histories = frozen.some.first(np.where(np.arange(_USERS) == 5, 0, frozen.some.lengths))
        together = frozen.answers(histories)
        for row in range(len(histories)):
            alone = frozen.answers(histories.slice(row, row + 1))
            _assert_same(alone, {name: values[[row]] for name, values in together.items()})

    def test_unknown_items_are_skipped(self, frozen: Frozen) -> None:
        unknown = np.arange(len(frozen.some.items)) % 3 == 0
        marked = replace(frozen.some, items=np.where(unknown, -1, frozen.some.items))
        _assert_same(frozen.answers(marked), frozen.answers(marked.where(~unknown)))

    def test_a_history_without_a_known_item_gets_no_personal_list(self, frozen: Frozen) -> None:
        histories = frozen.some.slice(0, 2).first(np.array([0, 2]))
        items = frozen.answers(replace(histories, items=np.full_like(histories.items, -1)))["items"]
        assert (items[0] == items[1]).all()
        assert (items < 0).all() == self.personal

    def test_no_users_get_no_lists(self, frozen: Frozen) -> None:
        assert frozen.answers(frozen.some.slice(0, 0))["items"].shape == (0, 20)


class SourceContract(CandidatesContract):
    """A subclass sets the `name` of an installed source. It can bring a small log of its own."""

    settings: ClassVar[tuple[str, ...]] = ()
    """As for `--set`."""

    @classmethod
    def events(cls) -> pd.DataFrame:
        return grocer.events()

    @classmethod
    def items(cls) -> pd.DataFrame | None:
        return grocer.catalogue()

    @pytest.fixture(scope="class")
    @classmethod
    def frozen(cls, tmp_path_factory: pytest.TempPathFactory) -> Frozen:
        folder = tmp_path_factory.mktemp("source")
        overrides = [f"store={folder}/store", f"recommend.sources={cls.name}", *cls.settings]
        for name, frame in {"events": cls.events(), "items": cls.items()}.items():
            if frame is not None:
                frame.to_parquet(folder / f"{name}.parquet", index=False)
                overrides.append(f"data.{name}={folder}/{name}.parquet")
        pipeline = open_pipeline(project := load_project(overrides=overrides))
        dataset = make_dataset(pipeline, events := read_events(pipeline), choose_as_of(events, project, None))
        return Frozen.of(project, dataset, count_sources(pipeline, dataset), cls.name)

    def test_the_order_within_a_basket_changes_nothing(self, frozen: Frozen) -> None:
        own = replace(frozen.some, times=frozen.some.times // DAY * DAY)  # So that any log has baskets.
        rows = np.arange(len(own)).repeat(own.lengths)
        order = np.lexsort((-np.arange(len(rows)), own.times, rows))
        columns = {name: values[order] for name, values in own.columns.items()}
        backwards = replace(own, items=own.items[order], columns=columns)
        if (backwards.items == own.items).all():
            pytest.skip("none of these users has two items on one day")
        _assert_same(frozen.answers(own), frozen.answers(backwards))

    def test_what_is_stored_equals_a_fit_on_the_past_alone(self, frozen: Frozen) -> None:
        project, past = frozen.project, frozen.log.where(frozen.log.times < frozen.cut.time)
        if SequenceDatasetFacts.of(frozen.dataset).guest_events:
            pytest.skip("guests' events are counted too, and are in no history")
        terms = read_terms(project.data, project.features).of(frozen.ids) if project.data.items else None
        fresh = replace(frozen, source=fitted(self.name, past, frozen.cut, terms))
        _assert_same(fresh.answers(frozen.some), frozen.answers(frozen.some))
