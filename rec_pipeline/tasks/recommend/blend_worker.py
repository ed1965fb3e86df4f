"""A rank of the `blend` step. The work is bounded whatever the log's size, so the first rank does it all."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline import progress
from rec_pipeline.data.hashing import mix
from rec_pipeline.data.sequences import as_of_time
from rec_pipeline.data.shards import Shards
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.storage.draft import Draft
from rec_pipeline.tasks.recommend.backtest import AtCut, Backtest
from rec_pipeline.tasks.recommend.blend import CAUGHT_UP_TREES, TREES, Candidates
from rec_pipeline.tasks.recommend.dataset.held_out import HeldOut, by_cut
from rec_pipeline.tasks.recommend.facts import BlendFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from rec_pipeline.tasks.recommend.sources.pairs import keys_of
from rec_pipeline.tasks.recommend.trees import Examples, Trees

_METRIC, _K = "ndcg@10", 10
_MOST_LISTS = {"validation": 6000, "test": 3000}
_MOST_SINGLE_TARGETS = 25_000
"""Takes its place under `leave_one_out`, where a list has only one target to learn from."""
_FEWEST_LISTS = 200
"""That have a target among their candidates."""
_FOLDS = 4
_CHECKED_LISTS = 1200
"""Folds of users are left out and scored in turn, until about so many lists have been, or the blend leads
every source by `_CLEAR_LEAD` standard errors."""
_CLEAR_LEAD = 4
_LISTS_AT_ONCE = 1000


@dataclass(frozen=True)
class _Batch:
    """Some lists of one period and one fold, with all their candidates."""

    held_out: HeldOut
    numbers: np.ndarray
    candidates: Candidates
    fold: int
    alone: dict[str, Ranking]
    """Each source's own lists, if the fold is one that is scored."""

    def examples(self) -> Examples:
        pairs, targets = (
            self.candidates.pairs,
            keys_of(self.held_out.rows, self.numbers[self.held_out.targets]),
        )
        return Examples.sampled(self.candidates.features, pairs.rows, np.isin(pairs.keys, targets))

    def scores(self, found: Ranking) -> np.ndarray:
        return self.held_out.places_in(found, self.numbers).per_list(_METRIC)


def learn_blend(job: Job, rank: Rank) -> Answer:
    """The trees that are evaluated learn from validation. A second set catches up on any test periods."""
    if rank.number:
        return Answer()
    settings, dataset, draft = job.recipe.settings["recommend"], job.input("dataset"), Draft(job.draft)
    names, data = settings["sources"], SequenceDatasetFacts.of(dataset)
    backtest = Backtest(job, torch.device(rank.device), names, settings.get("search"))
    request_time = job.input("checkpoint").settings.get("request_time", "as_of")
    batches = partial(_batches, backtest, names, ItemRules(settings["filter_seen"]), request_time)
    scored_folds = math.ceil(
        _FOLDS * _CHECKED_LISTS / min(data.validation_targets, _most_lists(data, "validation"))
    )
    examples, checked = [], []
    _report(0)
    for batch in batches(Shards(dataset, "validation"), scored_folds):
        examples.append((batch.fold, batch.examples()))
        checked += [batch] if batch.alone else []
    _report(1)
    earlier = [own for _, own in examples]

    def catch_up() -> Trees:
        return _fit(earlier + [batch.examples() for batch in batches(Shards(dataset, "test"), 0)])

    # LightGBM gains little from threads on so few rows, so two fits run side by side.
    with ThreadPoolExecutor(min(torch.get_num_threads(), 2)) as pool:
        choice = pool.submit(_choose, names, examples, checked)
        caught_up = pool.submit(catch_up) if data.periods and _lists_in(earlier) >= _FEWEST_LISTS else None
        facts = choice.result()
        _report(2)
        if len(facts.sources) > 1:
            trees = pool.submit(_fit, earlier).result()
            _report(3)
            facts.gains = trees.gains()
            draft.write(TREES, trees.to_json())
            if caught_up:
                draft.write(CAUGHT_UP_TREES, caught_up.result().to_json())
    facts.trained_through = data.windows.validation.last_day if data.windows else None
    _report(4)
    return Answer(files=draft.checksums, facts=facts.as_json())


def _batches(
    backtest: Backtest,
    names: list[str],
    rules: ItemRules,
    request_time: str,
    shards: Shards,
    scored_folds: int,
) -> Iterator[_Batch]:
    data = SequenceDatasetFacts.of(shards.artifact)

    def of_period(period: pa.Table, at_cut: AtCut) -> Iterator[_Batch]:
        sources = {name: at_cut.sources[name] for name in names}
        for fold in range(_FOLDS):
            for _, rows in by_cut(period.filter(_draws(period) % _FOLDS == fold), _LISTS_AT_ONCE):
                if not (held_out := HeldOut.of(rows, rules.filter_seen)):
                    continue
                at, _ = held_out.request_times(as_of_time(data.last_day), request_time)
                histories = held_out.histories.renumber(at_cut.numbers)
                query = Query(histories, np.broadcast_to(at, len(histories)), rules)
                alone: dict[str, Ranking] = {
                    name: at_cut.policy(source).recommend(query.histories, query.at, _K, rules)
                    for name, source in sources.items()
                    if fold < scored_folds
                }
                yield _Batch(held_out, at_cut.numbers, Candidates.of(sources, query), fold, alone)

    for cut, period in by_cut(sample := _sample(shards, _most_lists(data, shards.part)), len(sample)):
        # Memory holds the sources of one cut at a time.
        yield from of_period(period, backtest.at(data.cuts("validation").start if cut is None else cut))


def _most_lists(data: SequenceDatasetFacts, part: str) -> int:
    return _MOST_LISTS[part] if data.periods else _MOST_SINGLE_TARGETS


def _sample(shards: Shards, most: int) -> pa.Table:
    return pa.concat_tables(
        rows.filter(_draws(rows) // _FOLDS % shards.rows < most) for _, rows in shards.scan()
    )


def _draws(rows: pa.Table) -> np.ndarray:
    """A random number for each row's user, so that all lists of a user are in one sample and one fold."""
    return mix(rows["user"].to_numpy().astype(np.uint64))


def _choose(names: list[str], examples: list[tuple[int, Examples]], checked: list[_Batch]) -> BlendFacts:
    """The blend, if it beats every source on users that it has not learned from; else the best source."""
    lists = _lists_in([own for _, own in examples])
    for rough in (True, False):  # Only where rough trees lose are the real ones worth their time.
        by_list = _scores(names, examples if lists >= _FEWEST_LISTS else [], checked, rough)
        scores = {name: float(np.mean(own or 0)) for name, own in by_list.items()}
        if all(scores.get("blend", math.inf) > scores[name] for name in names):
            break
    best = max(names, key=lambda name: (scores[name], name == "trending"))  # Trending is the others' fill.
    if "blend" in scores:
        sources = names if scores["blend"] > scores[best] else [best]
        reason = f"The blend {'beats' if sources is names else 'gave way to'} its best source, {best}: "
        reason += (
            f"{_METRIC} in validation is {'about ' * rough}{scores['blend']:.4f} against {scores[best]:.4f}."
        )
    else:
        sources = [best]
        reason = f"{lists} lists with a target among their candidates are too few to learn a blend from, "
        reason += f"so the best source, {best}, stands alone."
    return BlendFacts(sources=sources, reason=reason, lists=lists, validation=scores)


def _scores(
    names: list[str], examples: list[tuple[int, Examples]], checked: list[_Batch], rough: bool
) -> dict[str, list[float]]:
    """The metric of each checked list: by source, and for the blend if there are examples to learn from."""
    scores: dict[str, list[float]] = {name: [] for name in names}
    for fold in sorted({batch.fold for batch in checked}):
        trees = _fit([own for other, own in examples if other != fold], rough) if examples else None
        for batch in (batch for batch in checked if batch.fold == fold):
            blended = {"blend": batch.candidates.best(trees, len(batch.held_out), _K)} if trees else {}
            for name, found in (batch.alone | blended).items():
                scores.setdefault(name, []).extend(batch.scores(found).tolist())
        if trees and all(_is_clear(np.subtract(scores["blend"], scores[name])) for name in names):
            break
    return scores


def _is_clear(leads: np.ndarray) -> bool:
    return bool(leads.mean() > _CLEAR_LEAD * leads.std() / math.sqrt(len(leads)))


def _lists_in(examples: list[Examples]) -> int:
    return sum(len(own.sizes) for own in examples)


def _fit(examples: list[Examples], rough: bool = False) -> Trees:
    return Trees.fit(examples, max(torch.get_num_threads() // 2, 1), rough)


def _report(stage: int) -> None:
    progress.report("Learning the blend", stage, 4)
