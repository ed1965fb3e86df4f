import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from rec_pipeline.config.loading import load_project
from rec_pipeline.data.synthetic_shop import LAST_DAY
from rec_pipeline.errors import InputError, StoppedError
from rec_pipeline.lifecycle import retention
from rec_pipeline.lifecycle.promotion import roll_back
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT
from rec_pipeline.storage.current import published
from rec_pipeline.storage.store import Store
from rec_pipeline.storage.verification import verify
from rec_pipeline.tasks.registry import load_champion, open_pipeline
from tests.command import contents
from tests.nights import DATES, REJECTED, judged, night, trained
from tests.stores.released import released_store, retrievers_shop

NEXT_YEAR = datetime.now(UTC) + timedelta(days=365)


def alone(store, *overrides):
    return load_project(overrides=[f"store={store.uri}", *overrides])


def garbage(store, now=None, **settings):
    settings = {"keep_days": 30, "rollbacks": 3} | settings
    return retention.find_garbage(open_pipeline(alone(store, f"retention={settings}")), now)


def collect(store, rollbacks):
    retention.collect(
        open_pipeline(alone(store, "retention.keep_days=30", f"retention.rollbacks={rollbacks}"), store),
        NEXT_YEAR,
    )
    assert not verify(store).problems


def versions(store, kind):
    return {one.version for one in store.all(kind)}


def test_nothing_young_is_garbage_and_looking_changes_nothing(nights_store):
    before = contents(nights_store.uri)
    assert not garbage(nights_store, rollbacks=0)
    assert garbage(nights_store, keep_days=0, rollbacks=0)
    assert contents(nights_store.uri) == before


def test_what_a_rerun_a_rollback_and_the_next_night_need_stays(lab, nights, nights_store):
    collect(nights_store, rollbacks=1)
    for kind in ("checkpoint", "bundle", "dataset"):
        assert versions(nights_store, kind) == {getattr(run, kind).version for run in nights[1:]}
    retired = Path(nights_store.uri, "retired/checkpoint", nights[1].parent, "manifest.json")
    assert json.loads(retired.read_text())["facts"]["lineage"] == nights[0].checkpoint.facts["lineage"]
    assert not garbage(nights_store, NEXT_YEAR, rollbacks=1)

    assert night(lab, nights_store, DATES[-1]).obstacle is None
    assert not nights_store.published
    roll_back(open_pipeline(lab.project(nights_store), nights_store, lab.pool))
    with pytest.raises(InputError, match="no longer in the store"):
        roll_back(open_pipeline(lab.project(nights_store), nights_store, lab.pool))
    following = night(lab, nights_store, LAST_DAY)
    assert (following.parent, following.obstacle) == (nights[1].checkpoint.version, None)


def test_a_rejected_night_stays_only_while_the_current_lists_are_made_from_it(lab, tmp_path):
    """The store has two champions with trees, and a rejected night after them."""
    store = released_store(FORMAT, "retriever", tmp_path / "store")
    first, second = (bundle.inputs for bundle in store.all("bundle"))
    night(lab, store, DATES[2], *retrievers_shop(lab, FORMAT).settings, *REJECTED)
    tonight, project = published(store), alone(store, "compute.device=cpu", "compute.threads=1")

    def served():
        return load_champion(project).service.for_user("shopper-0002", 10)

    before = served()
    assert len(store.all("sources")) == len(store.all("blend")) == 4
    collect(store, rollbacks=1)
    for kind in ("dataset", "sources"):
        assert versions(store, kind) == {first[kind], second[kind], tonight[kind]}
    for kind in ("checkpoint", "blend"):
        assert versions(store, kind) == {first[kind], second[kind]}
    assert served() == before
    assert len(store.all("recommendations")) == 4  # Those of the rejected night wait to be scored.

    roll_back(open_pipeline(project, store, lab.pool))
    collect(store, rollbacks=1)
    assert all(versions(store, kind) == {first[kind]} for kind in ("dataset", "sources", "blend"))
    assert served().personalized


def test_a_parent_that_was_never_the_champion_stays(lab, nights_store):
    passed = judged(lab, nights_store, LAST_DAY - timedelta(days=1))
    collect(nights_store, rollbacks=0)
    assert trained(lab, nights_store, LAST_DAY).parent == passed.checkpoint.version


def test_a_removed_date_can_be_trained_again(lab, nights_store):
    collect(nights_store, rollbacks=0)
    assert trained(lab, nights_store, DATES[1], "train.max_steps=1").parent is None


def test_abandoned_snapshots_go_but_not_those_of_today(lab, nights_store):
    with pytest.raises(StoppedError):
        trained(lab, nights_store, LAST_DAY, hook=["stop_after", 2])
    assert not garbage(nights_store, keep_days=0)
    collect(nights_store, rollbacks=3)
    assert not files.list_files(f"{nights_store.uri}/work")


def test_only_our_own_leftovers_go(anywhere):
    ours = f"{anywhere}/dataset/0123456789abcdef/0a1b2c3d/users.parquet"
    theirs = [f"{anywhere}/{name}" for name in ("events/2024/01/log.csv", "notes.txt", "work/plan/a/b.txt")]
    for uri in (ours, *theirs):
        files.create(uri, b"x")
    assert not garbage(Store(anywhere))
    collect(Store(anywhere), rollbacks=0)
    assert [file.uri for file in files.list_files(anywhere)] == theirs


def test_a_store_alone_keeps_what_the_last_run_said_to_keep(lab, nights_store):
    assert not retention.collect(open_pipeline(alone(nights_store), nights_store), NEXT_YEAR), (
        "no run has said"
    )
    retention.record_retention(
        nights_store, lab.project(nights_store, "retention={keep_days: 400, rollbacks: 0}")
    )
    retention.record_retention(nights_store, lab.project(nights_store))
    assert not retention.collect(open_pipeline(alone(nights_store), nights_store), NEXT_YEAR)
    retention.collect(
        open_pipeline(alone(nights_store, "retention.keep_days=1", "retention.rollbacks=1"), nights_store),
        NEXT_YEAR,
    )
    assert len(nights_store.all("bundle")) == 2

    retention.record_retention(
        nights_store, lab.project(nights_store, "retention={keep_days: 0, rollbacks: 0}")
    )
    retention.collect(open_pipeline(alone(nights_store), nights_store))
    assert len(nights_store.all("bundle")) == 1
