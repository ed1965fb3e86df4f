"""The nightly lists in parts: on any number of ranks, after a failure, and under one more rule."""

import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from rec_pipeline import progress
from rec_pipeline.config.placement import Placement
from rec_pipeline.data.shard_writer import ShardWriter
from rec_pipeline.data.shards import Shards, index_name
from rec_pipeline.data.users import hash_user
from rec_pipeline.errors import StoppedError
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.recommend import recommend
from rec_pipeline.lifecycle.recommendations import recommend_all
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend import bundle, lists_worker, worker
from rec_pipeline.tasks.recommend.blend import few_blocked
from rec_pipeline.tasks.recommend.sources.base import reason_names

FOLDERS = ("", "_buy_again/", "_new_to_you/", "_served/")
PARTS = 5


@pytest.fixture
def night(grocer, tmp_path, monkeypatch):
    """Its histories have several row groups. Its ranks take turns in this process."""
    assert grocer.bundle
    run = grocer.varied("recommend.lists=[for_you, buy_again, new_to_you]", "recommend.reasons=true")
    shards, asked, list_tables = Shards(run.dataset, "histories"), [], lists_worker.list_tables

    def regroup(draft):
        draft.copy(run.dataset, tuple(n for n in run.dataset.names() if "histories" not in n))
        writer = ShardWriter(draft, "histories", tmp_path, -(-shards.rows // PARTS))
        writer.add(shards.read(*shards.groups))
        writer.finish()
        assert index_name("histories") in draft.checksums
        return run.dataset.facts

    def watched(loaded, user_ids, histories):
        asked.extend(user_ids.to_pylist())
        return list_tables(loaded, user_ids, histories)

    def lists(ranks=1, **rules):
        def launch(job):
            placement = Placement("cpu", ranks, 1)
            return [recommend(worker, job, Rank(n, placement, tmp_path, None)) for n in range(ranks)]

        asked.clear()
        return recommend_all(replace(run.pipeline, launch=launch), run.bundle, Rules(**rules))

    def anew(**rules):
        files.remove(files.join(run.store.uri, "recommendations"))
        return frames(lists(**rules))

    run.store.rewrite(run.dataset, regroup)
    monkeypatch.setattr(lists_worker, "list_tables", watched)
    return SimpleNamespace(lists=lists, anew=anew, asked=asked, users=shards.rows, store=run.store, run=run)


def frames(lists):
    return [
        pd.concat([read_parquet(lists, n).to_pandas() for n in lists.names(f"{one}part-")], ignore_index=True)
        for one in FOLDERS
    ]


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        pd.testing.assert_frame_equal(one, other)


def test_other_ranks_go_on_from_the_intact_parts_of_a_failed_attempt(night):
    def stop(update):
        if update.done == 3:
            raise StoppedError

    with progress.listening(stop), pytest.raises(StoppedError):
        night.lists()
    finished = set(night.asked)
    [damaged] = Path(night.store.uri).glob("work/recommendations/*/_served/part-00001.parquet")
    lost = set(pd.read_parquet(damaged)["user_id"])
    damaged.write_bytes(damaged.read_bytes()[:-1])
    lists = night.lists(ranks=PARTS + 1)
    assert finished & set(night.asked) == lost < finished
    assert lists.facts["users"] == len(finished | set(night.asked)) == night.users
    assert len(lists.names("part-")) == PARTS and not list(damaged.parents[2].iterdir())
    served = read_parquet(lists, "_served/part-00000.parquet")
    assert served.schema.metadata[b"reasons"].decode().split(",") == list(reason_names())
    assert_same(frames(lists), night.anew())


def test_batches_side_by_side_give_the_lists_of_one_thread(night, monkeypatch, request):
    monkeypatch.setattr(bundle, "_USERS_AT_ONCE", 8)
    assert night.users / PARTS > 4 * 8
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    alone = night.anew()
    torch.set_num_threads(4)
    assert_same(night.anew(), alone)
    assert torch.get_num_threads() == 4


KILLED_AFTER_TWO_PARTS = """
import os, signal, sys
from pathlib import Path
from rec_pipeline import progress
from rec_pipeline.config.project import Project
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.recommend import recommend
from rec_pipeline.lifecycle.recommendations import recommend_all
from rec_pipeline.tasks.recommend import worker
from rec_pipeline.tasks.registry import open_pipeline

def launch(job):
    return [recommend(worker, job, Rank(0, job.placement, Path.cwd(), None))]

pipeline = open_pipeline(Project.model_validate_json(sys.argv[1]), launch=launch)
with progress.listening(lambda update: update.done == 2 and os.kill(os.getpid(), signal.SIGKILL)):
    recommend_all(pipeline, pipeline.store.open("bundle", sys.argv[2]))
"""


def test_the_lists_go_on_after_a_kill(night):
    arguments = (night.run.project.model_dump_json(), night.run.bundle.version)
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_TWO_PARTS, *arguments], timeout=120)
    assert killed.returncode == -signal.SIGKILL and not night.store.all("recommendations")
    lists = night.lists()
    later = pd.concat(read_parquet(lists, name).to_pandas() for name in lists.names("part-")[2:])
    assert set(night.asked) == set(later["user_id"])
    assert_same(frames(lists), night.anew())


def test_one_more_rule_remakes_only_the_lists_that_it_touches(night):
    listed = pd.concat(frames(night.lists(blocked_items=["item-007"]))[:3])
    holders = listed.groupby("item_id")["user_id"].agg(set)
    item = (holders.map(len) - night.users // 10).abs().idxmin()
    user = min(set(listed["user_id"]) - holders[item])
    rules = {"blocked_items": ["item-007", item], "excluded_hashes": [hash_user(user)]}
    lists = night.lists(ranks=2, **rules)
    assert sorted(night.asked) == sorted(holders[item])
    assert lists.facts["reused_users"] == night.users - 1 - len(holders[item]) > night.users / 2
    patched = frames(lists)
    assert not any({user, item} & {*one["user_id"], *one.get("item_id", [])} for one in patched)
    assert_same(patched, night.anew(**rules))

    night.lists(blocked_items=rules["blocked_items"])
    assert night.asked == [user]
    night.lists(blocked_items=[item])
    assert len(night.asked) == night.users


def test_damaged_earlier_lists_do_not_hold_up_a_block(night):
    earlier = night.lists()
    lost = read_parquet(earlier, "part-00002.parquet")["user_id"].unique().to_pylist()
    files.remove(earlier.file("part-00002.parquet"))
    night.lists(excluded_hashes=[hash_user("nobody")])
    assert night.asked == lost


def test_a_blend_searches_around_the_blocked_items_once_they_are_many_or_popular():
    items, popularity = np.arange(10), np.array([9.0, *[1] * 9])
    assert few_blocked(items < 10, items < 8, popularity).nonzero()[0].tolist() == [8, 9]
    assert few_blocked(items < 10, items < 6, popularity) is None
    assert few_blocked(items < 10, items > 0, popularity) is None
