"""A loaded bundle: the policy that is served, with its items and rules."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.operations import ExactSearch, FaissSearch
from rec_pipeline.config.outputs import ListKind, RecommendSettings
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.data.sequences import Sequences, as_of_time
from rec_pipeline.data.shards import Shards
from rec_pipeline.serving.rules import Rules
from rec_pipeline.serving.spelling import KnownIds
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.blend import Blending, few_blocked
from rec_pipeline.tasks.recommend.facts import RecommenderBundleFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.filters import ItemFilters, offered_by
from rec_pipeline.tasks.recommend.policy import Lists, Policy
from rec_pipeline.tasks.recommend.shape import Shape, shape_of
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query, each_alone
from rec_pipeline.tasks.recommend.sources.counts import Counts, load_together
from rec_pipeline.tasks.recommend.sources.network.period.source import network_source
from rec_pipeline.tasks.recommend.sources.network.retriever import load_retriever
from rec_pipeline.tasks.recommend.sources.network.search import NIGHTLY_FAISS
from rec_pipeline.tasks.recommend.sources.network.single import single_encoder
from rec_pipeline.tasks.recommend.sources.network.source import Similar
from rec_pipeline.tasks.recommend.sources.popular import PopularSource

Related = Literal["together", "similar"]
_USERS_AT_ONCE, _USERS_OF_A_NETWORK = 1024, 8192


@dataclass(frozen=True)
class Limits:
    """What one request leaves out, on top of the rules in force."""

    filters: tuple[str, ...] = ()
    exclude: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.filters or self.exclude)


NO_LIMITS = Limits()


@dataclass(frozen=True)
class Night:
    """The histories and counts that a bundle is applied to: its own, or those of a later date."""

    dataset: Artifact
    sources: Artifact | None

    @classmethod
    def of(cls, store: Store, inputs: Mapping[str, str]) -> Self:
        sources = store.open("sources", inputs["sources"]) if "sources" in inputs else None
        return cls(store.open("dataset", inputs["dataset"]), sources)

    def histories(self, bundle: "Bundle", rules: Rules) -> Iterator[tuple[pa.Array, Sequences]]:
        """Users' ids with their events, in the bundle's numbers. Exclusions can be newer than the dataset."""
        read = self.reader(bundle, rules)
        return (read(table) for _, table in Shards(self.dataset, "histories").scan())

    def reader(self, bundle: "Bundle", rules: Rules) -> Callable[[pa.Table], tuple[pa.Array, Sequences]]:
        """Gives the same of one row group of the dataset's histories."""
        user_ids = read_parquet(self.dataset, "users.parquet")["user_id"].combine_chunks()
        items = read_parquet(self.dataset, "items.parquet", ["item_id"])["item_id"]
        numbers = numbers_in(items, bundle.policy.item_ids).astype(np.int32)

        def read(table: pa.Table) -> tuple[pa.Array, Sequences]:
            rows = Sequences.from_arrow(table).renumber(numbers)
            rows = rows.take(np.flatnonzero(~rules.excluded.among(user_ids.take(rows.users))))
            return user_ids.take(rows.users), rows

        return read


class Bundle:
    def __init__(
        self,
        artifact: Artifact,
        device: torch.device,
        rules: Rules,
        reranker: Reranker | None = None,
        night: Night | None = None,
        search: ExactSearch | FaissSearch | None = None,
        settings: RecommendSettings | None = None,
        columns: pa.Table | None = None,
    ) -> None:
        """With `search`, the network's items are indexed for single requests. `columns` are for filters."""
        self.settings = settings = settings or RecommendSettings()
        self.columns, self._id_rules = columns, rules
        self.artifact, self.reranker, facts = artifact, reranker, RecommenderBundleFacts.of(artifact)
        self.as_of = as_of_time(SequenceDatasetFacts.of(night.dataset).last_day if night else facts.last_day)
        """The end of the last day with events; 0 for a log without times."""
        counted = night.sources if night else artifact if "sources" in artifact.inputs else None
        counts = Counts.load(counted, self.as_of, facts.sources) if counted else None
        self.has_baskets = bool(counts and not counts.cut.by_position)
        """Events of equal time were ordered by `basket_order`, and not as in the source."""
        self.event_types = counts.cut.event_types if counts else []
        self.items = counts.items if counts else read_parquet(artifact, "items.parquet").combine_chunks()
        """`item_id`, `title` and `recent_events`. Histories use these row numbers."""
        ids = self.items["item_id"].combine_chunks()
        for name, listed in (("allowed", rules.allowed_items), ("blocked", rules.blocked_items)):
            if listed:
                self.known.refuse_misspelt(pa.array(listed), f"The list of {name} items", name == "blocked")
        self._filters = ItemFilters(columns, ids)
        unblocked = rules.allowed(ids) & offered_by(settings, self._filters)
        offered = unblocked & rules.offered(ids)
        self.rules = ItemRules(
            artifact.settings["filter_seen"],
            None if offered.all() else offered,
            counts.cut.target_types if counts else None,
            few_blocked(unblocked, offered, counts.trending.recent.counts) if counts else None,
        )
        method = NIGHTLY_FAISS if facts.search == "faiss" else search
        retriever, known = load_retriever(artifact, artifact, device, method)
        retriever.single = single_encoder(artifact, retriever.model) if search else None
        self.network = network_source(retriever, numbers_in(ids, known), counts, facts.affinity_weight)
        blending = Blending.load(artifact, facts.sources)
        source = blending.source({"model": self.network, **(counts.for_policy if counts else {})})
        fill = counts.trending.recent if counts else PopularSource(self.items["recent_events"].to_numpy())
        self.policy = Policy(ids, source, reranker, fill, settings.holdout)
        self.users_at_once = _USERS_OF_A_NETWORK if source is self.network else _USERS_AT_ONCE
        self._shape = shape_of(
            settings, self._filters, counts.trending.all_time.counts if counts else fill.counts
        )
        self._counted = counted

    @cached_property
    def _related(self) -> dict[Related, Policy]:
        """A model without counts of baskets answers `together` with `similar`."""
        similar = Policy(self.policy.item_ids, Similar(self.network))
        together = self._counted and load_together(self._counted, self.as_of)
        return {
            "similar": similar,
            "together": Policy(similar.item_ids, together, fill=self.policy.fill) if together else similar,
        }

    @cached_property
    def known(self) -> KnownIds:
        return KnownIds(Vocabulary(self.items["item_id"].combine_chunks()))

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {item: number for number, item in enumerate(self.items["item_id"].to_pylist())}

    def numbers_of(self, item_ids: Sequence[str], name: str, strict: bool = False) -> np.ndarray:
        """-1 for an unknown id. A misspelt one is refused, as part of the input with that `name`."""
        items = np.array([self.numbers.get(item, -1) for item in item_ids], np.int32)
        if (items < 0).any():
            self.known.refuse_misspelt(pa.array(item_ids, pa.string()), name, strict)
        return items

    def given(self, item_ids: Sequence[str], limits: Limits) -> tuple[np.ndarray, list[str]]:
        """Of a list to put in order: the known items, and the ids of the others that no rule leaves out."""
        distinct = list(dict.fromkeys(item_ids))
        items, excluded = self.numbers_of(distinct, "items"), set(limits.exclude)
        unknown = [
            one
            for one, item in zip(distinct, items.tolist(), strict=True)
            if item < 0 and one not in excluded
        ]
        if unknown:
            ids = pa.array(unknown)
            kept = (
                self._id_rules.offered(ids)
                & self._filters.among(ids, self.settings.filters)
                & self._filters.among(ids, limits.filters)
            )
            unknown = ids.filter(kept).to_pylist()
        return items[items >= 0], unknown

    def query(self, histories: Sequences, at: np.ndarray | None = None, limits: Limits = NO_LIMITS) -> Query:
        """Each list is asked for `at` its time: by default `as_of`, or the last event's if that is later."""
        if not self.as_of:
            histories, at = replace(histories, times=np.zeros_like(histories.times)), None
        if at is None:
            at, active = np.full(len(histories), self.as_of), histories.lengths > 0
            at[active] = np.maximum(histories.times[histories.offsets[1:][active] - 1], self.as_of)
        return Query(histories, at, self._within(limits))

    def queries(
        self,
        user_ids: pa.Array,
        histories: Sequences,
        at: np.ndarray | None = None,
        limits: Limits = NO_LIMITS,
    ) -> Iterator[tuple[pa.Array, Query]]:
        """The same for any number of users, a batch at a time. There is always one."""
        for start in range(0, max(len(histories), 1), self.users_at_once):
            stop = start + self.users_at_once
            times = None if at is None else at[start:stop]
            yield user_ids[start:stop], self.query(histories.slice(start, stop), times, limits)

    def shape(self, kind: ListKind, limits: Limits = NO_LIMITS, explained: bool = False) -> Shape:
        """A request that picks categories by a filter is not held to the cap on them."""
        cap, diversity = self._shape.cap, self.settings.diversity
        if diversity and self._filters.column(diversity.column).name in self._filters.names(limits.filters):
            cap = None
        return Shape(kind, cap, self._shape.quota, explained)

    def recommend(
        self,
        user_ids: pa.Array,
        query: Query,
        k: int,
        shape: Shape,
        context: Mapping[str, object] | None = None,
    ) -> Lists:
        return self.policy.answer(query, min(k, len(self.items)), shape, user_ids, context)

    def trending(self, k: int, limits: Limits) -> Lists:
        assert self.policy.fill
        policy = Policy(self.policy.item_ids, self.policy.fill, fill=self.policy.fill)
        shape = Shape(cap=self.shape("for_you", limits).cap, explained=True)
        found = policy.answer(
            self.query(each_alone(np.full(1, -1, np.int32)), limits=limits), min(k, len(self.items)), shape
        )
        return replace(found, personalized=np.zeros(1, bool))

    def relates(self, kind: Related, items: np.ndarray) -> np.ndarray:
        """Marks the items that it has such a list for."""
        return self._related[kind].source.covers(each_alone(items))

    def related(self, kind: Related, items: np.ndarray, k: int, limits: Limits) -> Lists:
        """A list for each of these items."""
        query = self.query(each_alone(items), limits=limits).with_seen(False)
        return self._related[kind].answer(query, min(k, len(self.items)), Shape(explained=True))

    def _within(self, limits: Limits) -> ItemRules:
        if not limits:
            return self.rules
        offered = self._filters.matching(limits.filters).copy()
        excluded = self.numbers_of(limits.exclude, "exclude", strict=True)
        offered[excluded[excluded >= 0]] = False
        return self.rules.within(offered)
