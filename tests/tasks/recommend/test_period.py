"""The period head: its loss, the counts behind its priors, and what it adds to the network."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rec_pipeline.config.model import SASRecSettings
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.errors import StoppedError
from rec_pipeline.lifecycle.refit import catch_up
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tables.base import Lookup
from rec_pipeline.tasks.recommend.blend import Candidates
from rec_pipeline.tasks.recommend.facts import PeriodFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.sources.base import ItemRules, Query
from rec_pipeline.tasks.recommend.sources.counts import Counts
from rec_pipeline.tasks.recommend.sources.network.collate import Collate
from rec_pipeline.tasks.recommend.sources.network.model import RetrievalModel
from rec_pipeline.tasks.recommend.sources.network.negatives import Negatives
from rec_pipeline.tasks.recommend.sources.network.period import sampling
from rec_pipeline.tasks.recommend.sources.network.period.features import item_features
from rec_pipeline.tasks.recommend.sources.network.period.popularity import Popularity, count_users
from rec_pipeline.tasks.recommend.sources.network.period.source import PeriodSource
from rec_pipeline.tasks.recommend.sources.network.retriever import Retriever
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec, affinity_weight
from rec_pipeline.tasks.recommend.sources.network.training import NetworkTraining
from rec_pipeline.tasks.recommend.sources.pairs import keys_of
from tests.backbones import hllm
from tests.lab import ONLY_LAST_VALIDATED, PLAIN_SGD, STRATEGIES, assert_same_weights
from tests.sequences import sequences, share_of
from tests.tasks.recommend.grocer import CPU, END, TEST_CUTS, WEEK, Run

ITEMS, CUTS = 60, range(0, 6 * 7 * DAY, 7 * DAY)
SPEC = NetworkSpec(model=SASRecSettings(width=8, length=12, dropout=0), period=True)


def histories(longest):
    """Of six weeks, with repeats, and with items that come late."""
    random = np.random.default_rng(0)
    days = [np.sort(random.integers(0, 42, size)) for size in random.integers(2, longest, 30)]
    rows = sequences([random.integers(0, 19 + own) for own in days])
    types = {"types": random.integers(0, 2, len(rows.items)).astype(np.int16)}
    return replace(rows, times=np.concatenate(days) * DAY + 1, columns=types)


class Bench:
    def __init__(self, rows, sessions=False, filter_seen=False, target_types=None):
        self.rows, counts = rows, np.bincount(rows.items, minlength=ITEMS)
        self.features = np.stack([item_features(one, 7) for one in count_users([rows], CUTS, ITEMS)])
        periods = PeriodFacts(horizon_days=7, sessions=sessions, target_types=target_types, repeat_share=0)
        self.sampler = sampling.PeriodSampler(
            Popularity(CUTS, self.features), periods, counts, filter_seen, False
        )
        self.negatives = Negatives(SPEC.model.loss, counts)
        torch.manual_seed(0)
        self.model, self.table = RetrievalModel(SPEC).eval(), torch.randn(ITEMS, 8)
        with torch.no_grad():
            for parameter in self.model.period.parameters():
                parameter.add_(0.05 * torch.randn_like(parameter))

    def loss(self, rank=0, ranks=1, **train):
        """Of the period head alone."""
        collate = Collate(SPEC, TrainSettings(**train), self.negatives, rank, ranks, periods=self.sampler)
        step = collate(*share_of(self.rows, rank, ranks))
        lookup, total = Lookup(step.lookups, {"item": self.table[step.lookups["item"]]}, {}), 0
        for part in step.parts:
            states, vectors = self.model(part, lookup)[1].queries, self.model.items(lookup.rows["item"], None)
            total += self.model.period(states, vectors, part.period).item()
        return total


@pytest.mark.parametrize(
    ("sessions", "filter_seen", "target_types"),
    [(False, False, None), (False, True, [1]), (True, False, [1])],
)
def test_the_loss_is_that_of_the_scores_that_would_have_been_served(
    sessions, filter_seen, target_types, monkeypatch
):
    """So no query sees its period, and training and serving read the same features."""
    monkeypatch.setattr(sampling, "_NEGATIVES", sampling._NEGATIVES.model_copy(update={"negatives": 5000}))
    monkeypatch.setattr(sampling, "_HOTTEST", 4)
    bench = Bench(histories(10), sessions, filter_seen, target_types)
    bench.model.encoder.positions.data.zero_()  # They count from a window's end, which differs in training.
    retriever = Retriever(bench.model, bench.model.items(bench.table, None).__getitem__, ITEMS, CPU)
    expected = 0
    for user in map(bench.rows.take, np.arange(len(bench.rows))[:, None]):
        weeks, losses = user.times // CUTS.step, []
        for seen, week in enumerate(weeks[1:], 1):
            wanted = user.items[seen:][((weeks == week) & user.is_of_type(target_types))[seen:]]
            if not len(wanted) or not (sessions or week > weeks[seen - 1]):
                continue
            exists = bench.features[week, :, -1] == 0
            exists[user.items[:seen]] = not filter_seen
            source = PeriodSource(retriever, np.arange(ITEMS), bench.features[week], 7, target_types)
            at = np.array([max(CUTS[week], user.times[seen - 1])])
            found = source.at_weights(
                Query(user.first(seen), at, ItemRules(filter_seen, exists)), ITEMS, [0, 1]
            )
            surprises = [
                -torch.from_numpy(one.scores).log_softmax(1)[np.isin(one.items, wanted)] for one in found
            ]
            losses.append(sum(one.mean().nan_to_num().item() for one in surprises))
        expected += (len(weeks) - 1) * np.mean(losses or 0)
    assert expected > 100 and bench.loss() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("filter_seen", [False, True])
def test_the_blend_gets_the_logits_that_the_network_lists_by(filter_seen):
    bench = Bench(histories(10))
    retriever = Retriever(bench.model, bench.model.items(bench.table, None).__getitem__, ITEMS, CPU)
    source = PeriodSource(retriever, np.arange(ITEMS), bench.features[-1], 7, None, weight=0.3)
    query = Query(bench.rows, np.full(len(bench.rows), CUTS.stop), ItemRules(filter_seen))
    found, candidates = source.candidates(query, 20), Candidates.of({"model": source}, query)
    places = candidates.pairs.find(keys_of(np.arange(len(query))[:, None], found.items).ravel())
    assert candidates.features["model_logit"][places] == pytest.approx(found.scores.ravel(), abs=1e-5)


@pytest.mark.parametrize("rows", [histories(40), histories(40).slice(0, 1)])
def test_ranks_and_passes_share_the_periods_out_exactly(rows):
    bench = Bench(rows, sessions=True)
    shares = [bench.loss(rank, 3, accumulation=2, window="random") for rank in range(3)]
    assert sum(shares) == pytest.approx(bench.loss(window="random"), rel=1e-5) and sum(shares) > 0


def test_a_user_counts_once_for_an_item_however_often_they_come_back():
    rows = Sequences(np.arange(1), np.array([0, 3]), np.zeros(3, int), np.array([0, 1, 7]) * DAY)
    before, first, second, *_ = count_users([rows], CUTS, 1)
    assert before["users"] == 0 and np.isnan(before["first_age"])
    assert [one["users"][0] for one in (first, second)] == [1, 1]
    assert [one["users_3d"][0] for one in (first, second)] == pytest.approx([2**-2, 2 ** (-7 / 3)], rel=1e-4)


def test_training_counts_popularity_as_trending_does(grocer):
    ids = read_parquet(grocer.dataset, "items.parquet")["item_id"]
    popularity = Popularity.of(grocer.dataset, len(ids))
    for cut in (time * 10**6 for time in TEST_CUTS):
        counts = Counts.load(grocer.sources, cut, [])
        theirs, places = item_features(counts.trending.arrays, 7), numbers_in(ids, counts.items["item_id"])
        ours = popularity.features[popularity.cuts.index(cut)]
        np.testing.assert_allclose(ours[places >= 0], theirs[places[places >= 0]], atol=3e-3)


def test_the_network_alone_gains_by_it_and_lists_items_that_came_after_training(grocer):
    runs = [
        grocer.varied("recommend.sources=[model]", f"recommend.network={one}")
        for one in ("period", "next_item")
    ]
    ours, plain = (run.evaluation.facts["metrics"]["ndcg@10"] for run in runs)
    assert ours > 1.2 * plain
    late = set(grocer.log.item_id) - set(grocer.log.item_id[grocer.log.timestamp < END - 4 * WEEK])
    assert [bool(late & set(run.ranks["top_items"].explode())) for run in runs] == [True, False]


def test_only_the_first_validation_periods_judge_the_network(lab, grocer):
    settings = ("split.validation_days=null", "split.min_users=20", "train.max_steps=2")
    run = Run(lab, log := grocer.log, *settings)
    facts = SequenceDatasetFacts.of(run.dataset)
    later = log.timestamp >= facts.cuts("validation")[facts.periods.stopping_periods] // 10**6
    other = Run(lab, log.assign(item_id=log.item_id.mask(later, log.item_id[::-1].to_numpy())), *settings)
    assert other.checkpoint.facts["best"] == run.checkpoint.facts["best"]


@pytest.mark.parametrize(
    ("setting", "period", "gain"),
    [("sources=null", True, 0.05), ("sources=[model]", True, 0.01), ("network=next_item", False, 0)],
)
def test_a_blends_network_needs_a_larger_gain_to_go_on(lab, grocer, setting, period, gain):
    run = Run(lab, grocer.log, "split.validation_days=null", f"recommend.{setting}")
    spec, validation = SPEC.model_copy(update={"period": period}), Shards(run.dataset, "validation")
    assert NetworkTraining(run.project, spec, run.dataset, validation, None, None).min_gain == gain


def test_the_catch_up_keeps_the_weight_that_validation_chose(grocer):
    run = grocer.varied("train.warm.rate_factor=5")
    refit = catch_up(run.pipeline, run.evaluation)
    assert refit.kind == "refit" and affinity_weight(refit) == affinity_weight(run.checkpoint) is not None


BY_TIME = ("split.kind=time", "recommend.filter_seen=false", ONLY_LAST_VALIDATED, "train.epochs=1")


@pytest.mark.parametrize("kind", ["hstu", "hllm"])
def test_two_ranks_equal_one_and_resume_exactly(lab, backbones, kind):
    frozen = ("model.item_tower={tuning: frozen, pooling: mean}", "model.user_tower.tuning=frozen")
    model = hllm(backbones.bert, backbones.llama, *frozen) if kind == "hllm" else ("model.kind=hstu",)
    settings = (*model, *BY_TIME, *PLAIN_SGD, "train.optimizer.rate=0.002")
    spread = (*settings, *STRATEGIES["ddp" if kind == "hllm" else "torchrec"], "train.accumulation=2")
    one, two, store = lab.train(*settings), lab.train(*spread), lab.new_store()
    assert one.checkpoint.settings["period"]
    assert_same_weights(two, one)
    assert two.facts["best"]["metrics"] == pytest.approx(one.facts["best"]["metrics"], abs=2e-3)
    with pytest.raises(StoppedError):
        lab.train(*spread, store=store, hook=["stop_after", 2])
    assert lab.train(*spread, store=store).sha == two.sha
