"""A rank of the `evaluation` step: the policy, the baselines and each source alone, on the same lists."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.impressions import ImpressionSettings
from rec_pipeline.config.outputs import RecommendSettings
from rec_pipeline.data.sequences import as_of_time
from rec_pipeline.data.shards import RowGroup, Shards
from rec_pipeline.launch.job import Job
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.backtest import AtCut, Backtest
from rec_pipeline.tasks.recommend.blend import Blending
from rec_pipeline.tasks.recommend.dataset.held_out import HeldOut, by_cut
from rec_pipeline.tasks.recommend.dataset.splitting import HELD_OUT
from rec_pipeline.tasks.recommend.facts import BlendFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.filters import ItemFilters
from rec_pipeline.tasks.recommend.item_columns import read_item_columns
from rec_pipeline.tasks.recommend.policy import Lists, Policy
from rec_pipeline.tasks.recommend.results import (
    COUNTED_BASELINES,
    OTHER_LISTS,
    POPULAR_BASELINES,
    SHAPES,
    SHOWN,
    WITHOUT_VALIDATION,
    rank_column,
)
from rec_pipeline.tasks.recommend.shape import Shape, shape_of
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.tasks.recommend.sources.pairs import keys_of
from rec_pipeline.tasks.recommend.sources.popular import PopularSource


def tester(
    job: Job, device: torch.device, test: Shards, _: Sequence[RowGroup]
) -> Callable[[pa.Table], pa.Table]:
    return _Tester(job, device)


class _Tester:
    def __init__(self, job: Job, device: torch.device) -> None:
        settings, dataset = job.recipe.settings, job.input("dataset")
        self._settings, self._new_only = job.project.evaluation, settings["filter_seen"]
        periods = SequenceDatasetFacts.of(dataset).periods
        filter_seen = settings.get("served_filter_seen", self._new_only)
        self._rules = ItemRules(filter_seen, bought_types=periods.target_types if periods else None)
        self._as_of = as_of_time(SequenceDatasetFacts.of(dataset).last_day)
        self._reads_times = NetworkSpec.of(job.input("checkpoint").settings).model.reads_times
        self._blending, names, search = Blending(["model"], None), ["model"], None
        if "blend" in job.recipe.inputs:
            blend = job.input("blend")
            self._blending = Blending.load(blend, BlendFacts.of(blend).sources)
            names, search = blend.settings["recommend"]["sources"], blend.settings["recommend"].get("search")
        self._cuts = {}
        """Under `leave_one_out`, if there are counts."""
        if not periods and "sources" in job.recipe.inputs:
            self._cuts = {part: SequenceDatasetFacts.of(dataset).cuts(part).start for part in HELD_OUT}
        backtest = Backtest(job, device, [*names, *COUNTED_BASELINES], search)
        self._at = lru_cache(len(self._cuts) or 1)(backtest.at)
        self._shaping = RecommendSettings.model_validate(settings.get("shaping", {}))
        self._columns = read_item_columns(job.project) if self._shaping.diversity else None
        self._ranker = self._user_ids = None
        if rerank := settings.get("rerank"):
            weights = Store(job.project.store_of(rerank["model"])).open(
                "checkpoint", job.recipe.inputs["ranker"]
            )
            declared = ImpressionSettings.model_validate(rerank["impressions"])
            self._ranker = Reranker(weights, rerank["candidates"], device, declared)
            self._user_ids = read_parquet(dataset, "users.parquet")["user_id"].combine_chunks()

    def __call__(self, group: pa.Table) -> pa.Table:
        return pa.concat_tables(
            self._results(HeldOut.of(rows, self._new_only), self._at(self._cuts.get("test", cut)))
            for cut, rows in by_cut(group, len(group))
        )

    def _results(self, held_out: HeldOut, at_cut: AtCut) -> pa.Table:
        """A row for each target. The first of a list's targets has the list."""
        histories, rows = held_out.histories.renumber(at_cut.numbers), held_out.rows
        at, otherwise = held_out.request_times(self._as_of, self._settings.request_time)
        user_ids = None if self._user_ids is None else self._user_ids.take(histories.users)

        query = Query(histories, np.broadcast_to(at, len(histories)), self._rules)

        is_exact = not (held_out.in_periods or self._cuts)

        def lists(policy: Policy, query: Query = query, shown: int = 0) -> Lists:
            if is_exact:
                return policy.recommend(
                    histories, query.at, shown, self._rules, targets=held_out.targets, user_ids=user_ids
                )
            length = policy.ranker.candidates if policy.ranker else self._settings.list_length
            return policy.answer(query, max(length, shown), user_ids=user_ids)

        def ranks(found: Lists, numbers: np.ndarray = at_cut.numbers) -> np.ndarray:
            return found.ranks if is_exact else held_out.places_in(found, numbers).ranks

        source = self._blending.source(at_cut.sources)
        found = lists(policy := at_cut.policy(source, self._ranker), shown=SHOWN)
        columns = {
            "user": histories.users[rows],
            "target": held_out.targets,
            "target_time": held_out.times[rows],
            "history_events": histories.lengths[rows],
            "repeat": held_out.repeats,
            "bought_before": np.append(query.bought(), False)[
                query.own.pairs.find(keys_of(rows, at_cut.numbers[held_out.targets]))
            ],
            "choices": self._choices(held_out, at_cut),
            "top_items": _top_items(found, rows, at_cut.item_ids),
            "rank": (own := ranks(found)),
        }
        for name, (maker, shape) in self._further(policy, at_cut).items() if held_out.in_periods else ():
            columns[OTHER_LISTS + name] = ranks(maker.answer(query, SHOWN, shape, user_ids))
        for name, alone in at_cut.sources.items():
            is_policy = alone is source and not self._ranker
            columns[rank_column(name)] = own if is_policy else ranks(lists(at_cut.policy(alone)))
        if self._ranker:
            columns["retriever_rank"] = ranks(lists(at_cut.policy(source)))
        if self._reads_times and not held_out.in_periods:
            columns["other_time_rank"] = ranks(
                lists(policy, replace(query, at=np.broadcast_to(otherwise, len(query))))
            )
        if self._cuts:
            earlier = self._at(self._cuts["validation"])
            theirs = replace(query, histories=held_out.histories.renumber(earlier.numbers))
            policy = earlier.policy(self._blending.source(earlier.sources), self._ranker)
            columns[rank_column(WITHOUT_VALIDATION)] = ranks(lists(policy, theirs), earlier.numbers)
        if self._blending.trees:
            origins = np.zeros(found.items.shape, np.uint32) if found.origins is None else found.origins
            columns["origins"] = origins[rows, np.where(own <= SHOWN, own - 1, 0).astype(int)] * (
                own <= SHOWN
            )
        return pa.table(columns)

    def _further(self, policy: Policy, at_cut: AtCut) -> dict[str, tuple[Policy, Shape]]:
        """The other kinds of list, the baselines of `new_to_you`, and the lists in the project's shape."""
        new, popular = Shape("new_to_you"), at_cut.sources["popular"]
        found = {"new_to_you": (policy, new)} | (
            {} if self._new_only else {"buy_again": (policy, Shape("buy_again"))}
        )
        found |= {f"new_{name}": (at_cut.policy(at_cut.sources[name]), new) for name in POPULAR_BASELINES}
        assert isinstance(popular, PopularSource)
        both = shape_of(self._shaping, ItemFilters(self._columns, at_cut.item_ids), popular.counts)
        shapes = (Shape(cap=both.cap), Shape(quota=both.quota), both)
        are_set = (both.cap, both.quota, both.cap and both.quota)
        return found | {
            name: (policy, shape)
            for name, shape, is_set in zip(SHAPES, shapes, are_set, strict=True)
            if is_set
        }

    def _choices(self, held_out: HeldOut, at_cut: AtCut) -> np.ndarray:
        """For each target: how many items its list could hold, or infinity if it is not among them."""
        choices = np.append(at_cut.choices, False)[at_cut.numbers]
        barred = held_out.histories.distinct() if self._rules.filter_seen else held_out.histories.first(0)
        counts = at_cut.choices.sum() - barred.count(choices[barred.items])
        possible = choices[held_out.targets] & ~(held_out.repeats & self._rules.filter_seen)
        return np.where(possible, counts[held_out.rows], np.inf)


def _top_items(found: Lists, rows: np.ndarray, ids: pa.Array) -> pa.Array:
    top, firsts = found.items[:, :SHOWN], np.diff(rows, prepend=-1) != 0
    offsets = np.append(0, ((top >= 0).sum(1)[rows] * firsts).cumsum())
    return pa.ListArray.from_arrays(offsets, ids.take(top[top >= 0]), mask=pa.array(~firsts))
