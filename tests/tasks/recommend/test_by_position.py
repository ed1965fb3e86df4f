"""The counted sources and the blend under `leave_one_out`, where each user has a cut of their own."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from rec_pipeline import Recommender
from rec_pipeline.config.outputs import SOURCE_NAMES
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.storage.champion import Promotion
from rec_pipeline.tasks.recommend.blend import CAUGHT_UP_TREES, TREES
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts
from rec_pipeline.tasks.recommend.lists_step import list_inputs
from rec_pipeline.tasks.recommend.sources.counts import Counts
from rec_pipeline.testing.grocer import DAY, item
from tests.tasks.recommend.grocer import END, Run, by_user

SETTINGS = ("split.kind=leave_one_out", "recommend.horizon_days=null", "recommend.sources=all")
ONE_DAY_EACH = ("recommend.horizon_days=1", "split.validation_days=1", "split.test_days=1")
ITEMS = 90


def walks():
    """Users step up through the items, or jump. `later` is 0 for a test event and 1 for a validation event.

    A user has one event a day. So the held-out ones come last, and do not change how ids are numbered.
    """
    random, rows = np.random.default_rng(0), []
    for user in range(500):
        steps = random.choice([1, 2, 7, 20], random.integers(5, 10), p=[0.5, 0.2, 0.2, 0.1])
        for later, number in enumerate((random.integers(ITEMS) - steps.cumsum()) % ITEMS):
            rows.append((f"user-{user:03}", item(number), END - (later + 1) * DAY + user, later))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "later"])


LOG = walks()


def run_on(lab, log, *overrides, **options):
    return Run(lab, log.drop(columns="later"), *SETTINGS, *overrides, **options)


def planted(later):
    """Those events all go to one item, or to a new one."""
    items = np.where(LOG.index % 2, item(1), "a-new-item")
    return LOG.assign(item_id=LOG.item_id.where(LOG.later != later, items))


@pytest.fixture(scope="module")
def walkers(lab):
    return run_on(lab, LOG)


def counted(run, part):
    """The checksums of what is counted before that part."""
    day = run.sources.facts["cuts"][["validation", "test", "end"].index(part)]
    return {name: file for name, file in run.sources.manifest.files.items() if f"/{day}/" in name}


def lists(run):
    return run.ranks.set_index("user_id")["top_items"].map(list).to_dict()


def test_the_blend_beats_every_source_and_baseline(walkers):
    facts = walkers.evaluation.facts
    assert facts["blend"]["sources"] == list(SOURCE_NAMES) and walkers.verdict.facts["passed"]
    rivals = (facts["sources"] | facts["baselines"]).values()
    assert facts["metrics"]["ndcg@10"] > max(one["ndcg@10"] for one in rivals)


def test_no_test_event_and_no_time_reaches_a_count_a_tree_or_a_list(lab, walkers):
    log = planted(0)
    altered = run_on(lab, log.assign(timestamp=log.timestamp + 7200 - log.later**3 * DAY))
    assert counted(altered, "end") != counted(walkers, "end")
    for part in ("validation", "test"):
        assert counted(altered, part) == counted(walkers, part)
    assert altered.blend.read(TREES) == walkers.blend.read(TREES) and not altered.blend.names(CAUGHT_UP_TREES)
    assert lists(altered) == lists(walkers)
    assert (
        altered.evaluation.facts["metrics"]["ndcg@10"] < 0.1 < walkers.evaluation.facts["metrics"]["ndcg@10"]
    )


def test_the_counts_that_the_blend_learns_from_have_not_seen_its_labels(lab, walkers):
    """Nor where one user's labels are older than the others' histories."""
    log = planted(1)
    altered = run_on(lab, log.assign(timestamp=log.timestamp - (log.user_id < "user-100") * 30 * DAY))
    assert counted(altered, "validation") == counted(walkers, "validation")
    assert counted(altered, "test") != counted(walkers, "test")


@pytest.mark.parametrize(("later", "column"), [(1, "rank"), (2, "without_validation_rank")])
def test_the_bundle_serves_the_tested_lists_from_the_counts_of_those_events(lab, walkers, later, column):
    served = walkers.applied_to(run_on(lab, LOG[LOG.later >= later]))
    found = served.recommend(LOG[LOG.later >= 1], k=100).set_index(["user_id", "item_id"])["rank"]
    tested = walkers.ranks.set_index(["user_id", "item_id"])[column]
    pd.testing.assert_series_equal(found.reindex(tested.index), tested, check_names=False, check_dtype=False)


def test_both_figures_are_reported(walkers):
    facts, ranks = walkers.evaluation.facts, walkers.ranks
    for name, column in {"with_validation": "rank", "without_validation": "without_validation_rank"}.items():
        gains = (ranks[column] <= 10) / np.log2(ranks[column] + 1)
        assert facts["metrics_by_counts"][name]["ndcg@10"] == pytest.approx(gains.fillna(0).mean())
    assert not ranks["rank"].equals(ranks["without_validation_rank"])


def test_followers_and_forerunners_are_shares_by_distance(lab):
    """A user of two events has none that is held out."""
    log = pd.concat([LOG, LOG[:2].assign(user_id="brief", item_id=[item(0), item(45)], later=2)])
    run = run_on(lab, log)
    counts = Counts.load(run.sources, SequenceDatasetFacts.of(run.dataset).cuts("test")[0], SOURCE_NAMES)
    past, pairs = (
        log[log.later > 0].sort_values("timestamp").drop_duplicates(["user_id", "item_id"]),
        Counter(),
    )
    for own in past.groupby("user_id")["item_id"].agg(list):
        for place, first in enumerate(own):
            pairs.update({(first, one): 1 / far for far, one in enumerate(own[place + 1 :][:8], 1)})
    ids, users = counts.items["item_id"].to_pylist(), past.item_id.value_counts()
    expected = np.array([[pairs[a, b] for b in ids] for a in ids])
    for name, own in {"followers": expected, "forerunners": expected.T}.items():
        shares = own / (users.reindex(ids, fill_value=0).to_numpy()[:, None] + 3)
        np.testing.assert_allclose(counts.sources["co_occurrence"]._matrix(name).toarray(), shares, atol=1e-6)


def test_a_list_goes_by_the_order_of_events_whether_or_not_they_have_times(walkers):
    served, log = Recommender.load(walkers.bundle.uri), LOG.sort_values("timestamp")[["user_id", "item_id"]]
    timed = by_user(served.recommend(LOG))
    assert by_user(served.recommend(log)) == by_user(served.recommend(log.assign(timestamp=END - 1))) == timed
    assert by_user(served.recommend(log[::-1])) != timed


def test_a_champions_blend_gets_only_counts_of_its_own_split(lab, walkers):
    bundle, store = walkers.bundle, lab.copy(walkers.store)
    alone = run_on(lab, LOG[LOG.user_id != "user-000"], "recommend.sources=model", store=store)
    by_time = Run(lab, LOG.drop(columns="later"), *ONE_DAY_EACH, store=store)
    promoted = Promotion.model_construct(bundle=bundle.version, blend=walkers.blend.version)
    for run, blends in ((alone, True), (by_time, False)):
        tested = evaluate(run.pipeline, walkers.embeddings, run.dataset, promoted)
        assert ("blend" in tested.inputs) == blends
        assert (list_inputs(run.pipeline, bundle, run.dataset)["dataset"] == run.dataset.version) == blends


def test_a_log_without_times_is_counted_alike_and_served(lab, walkers):
    log = LOG.sort_values("timestamp").drop(columns="timestamp")
    untimed = run_on(lab, log, "data.source.order=file")
    for part in ("validation", "test", "end"):
        ours, theirs = (
            [file for name, file in sorted(counted(run, part).items()) if name.endswith(".safetensors")]
            for run in (untimed, walkers)
        )
        assert ours and ours == theirs
    ours, theirs = (
        Recommender.load(run.bundle.uri).recommend(log.drop(columns="later")) for run in (untimed, walkers)
    )
    assert by_user(ours) == by_user(theirs)
