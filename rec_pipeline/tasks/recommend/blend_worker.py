"""A rank of the `blend` step. The work is bounded whatever the log's size, so the first rank does it all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline import progress
from rec_pipeline.data.hashing import mix
from rec_pipeline.data.shards import Shards
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.storage.draft import Draft
from rec_pipeline.tasks.recommend.backtest import AtCut, Backtest
from rec_pipeline.tasks.recommend.blend import TREES, Candidates
from rec_pipeline.tasks.recommend.dataset.held_out import HeldOut, by_cut
from rec_pipeline.tasks.recommend.facts import BlendFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from rec_pipeline.tasks.recommend.sources.pairs import keys_of
from rec_pipeline.tasks.recommend.trees import Examples, Trees

_METRIC, _K = "ndcg@10", 10
_MOST_LISTS = 8000
_FEWEST_LISTS = 200
"""That have a target among their candidates."""
_FOLDS = 4
_CHECKED_LISTS = 1200
"""Folds of users are left out and scored in turn, until about so many lists have been."""
_LISTS_AT_ONCE = 1000


@dataclass(frozen=True)
class _Checked:
    """Lists that a blend is scored on, with all their candidates."""

    held_out: HeldOut
    numbers: np.ndarray
    candidates: Candidates
    alone: dict[str, np.ndarray]
    """Each source's score on each list."""

    def score(self, found: Ranking) -> np.ndarray:
        return self.held_out.ranks_in(found, self.numbers).per_list(_METRIC)


def learn_blend(job: Job, rank: Rank) -> Answer:
    if rank.number:
        return Answer()
    settings, dataset = job.recipe.settings["recommend"], job.input("dataset")
    names, rules = settings["sources"], ItemRules(settings["filter_seen"])
    backtest, shards = Backtest(job, torch.device(rank.device), names), Shards(dataset, "validation")
    lists, done = min(shards.rows, _MOST_LISTS), 0
    examples: list[list[Examples]] = [[] for _ in range(_FOLDS)]
    checked: list[list[_Checked]] = [[] for _ in range(min(-(-_CHECKED_LISTS * _FOLDS // lists), _FOLDS))]
    for at_cut, fold, held_out in _folds(backtest, shards, rules):
        query = Query(held_out.histories.renumber(at_cut.numbers), held_out.times, rules)
        found = Candidates.of({name: at_cut.sources[name] for name in names}, query)
        labels = np.isin(found.pairs.keys, keys_of(held_out.rows, at_cut.numbers[held_out.targets]))
        examples[fold].append(Examples.sampled(found.features, found.pairs.rows, labels))
        if fold < len(checked):
            own = _Checked(held_out, at_cut.numbers, found, {})
            policies = {name: at_cut.policy(at_cut.sources[name]) for name in names}
            alone = {
                n: own.score(p.recommend(query.histories, query.at, _K, rules)) for n, p in policies.items()
            }
            checked[fold].append(replace(own, alone=alone))
        progress.report("Learning the blend", min(done := done + len(held_out), lists - 1), lists)
    facts, trees = _choose(names, examples, checked)
    progress.report("Learning the blend", lists, lists)
    draft, windows = Draft(job.draft), SequenceDatasetFacts.of(dataset).windows
    if trees:
        draft.write(TREES, trees.to_json())
    facts.trained_through = windows.validation.last_day if windows else None
    return Answer(files=draft.checksums, facts=facts.as_json())


def _folds(backtest: Backtest, shards: Shards, rules: ItemRules) -> Iterator[tuple[AtCut, int, HeldOut]]:
    """A sample of the lists, period by period. All lists of one user are in one fold."""

    def draws(table: pa.Table) -> np.ndarray:
        return mix(table["user"].to_numpy().astype(np.uint64))

    sample = pa.concat_tables(
        table.filter(draws(table) // _FOLDS % shards.rows < _MOST_LISTS) for _, table in shards.scan()
    )
    for cut, period in by_cut(sample, len(sample)):
        at_cut = backtest.at(cut)
        for fold in range(_FOLDS):
            for _, rows in by_cut(period.filter(draws(period) % _FOLDS == fold), _LISTS_AT_ONCE):
                if held_out := HeldOut.of(rows, rules.filter_seen):
                    yield at_cut, fold, held_out


def _choose(
    names: list[str], examples: list[list[Examples]], checked: list[list[_Checked]]
) -> tuple[BlendFacts, Trees | None]:
    """The blend, if it beats every source on users that it has not learned from; else the best source."""

    def fitted(without: int | None) -> Trees:
        others = [one for fold, own in enumerate(examples) if fold != without for one in own]
        return Trees.fit(others, torch.get_num_threads())

    def mean(scores: list[np.ndarray]) -> float:
        return float(np.concatenate(scores).mean()) if scores else 0

    scores = {name: mean([one.alone[name] for fold in checked for one in fold]) for name in names}
    best, lists = (
        max(names, key=lambda name: (scores[name], name == "trending")),
        sum(len(one.sizes) for own in examples for one in own),
    )
    if lists < _FEWEST_LISTS:
        reason = f"{lists} lists with a target among their candidates are too few to learn a blend from, "
        reason += f"so the best source, {best}, stands alone."
        return BlendFacts(sources=[best], reason=reason, lists=lists, validation=scores), None
    blended = []
    for fold, own in enumerate(checked):
        trees = fitted(without=fold)
        blended += [one.score(one.candidates.best(trees, len(one.held_out), _K)) for one in own]
    scores["blend"] = mean(blended)
    figures = f"{_METRIC} in validation is {scores['blend']:.4f} against {scores[best]:.4f}"
    if scores["blend"] <= scores[best]:
        reason = f"The blend gave way to its best source, {best}: {figures}."
        return BlendFacts(sources=[best], reason=reason, lists=lists, validation=scores), None
    trees, reason = fitted(without=None), f"The blend beats its best source, {best}: {figures}."
    return BlendFacts(
        sources=names, reason=reason, lists=lists, validation=scores, gains=trees.gains()
    ), trees
