from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from rec_pipeline.data.events import ingest
from rec_pipeline.data.shards import Shards
from rec_pipeline.errors import PipelineError
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.dataset.build import build_dataset
from rec_pipeline.tasks.registry import open_pipeline


def evaluated(lab, *overrides, launch=None, store=None):
    """The reference model in a store of its own."""
    store = store or lab.copy(lab.reference().store)
    embeddings = embed_items(
        open_pipeline(lab.project(store), store, lab.pool),
        store.open("checkpoint", lab.reference().checkpoint.version),
    )
    return evaluate(open_pipeline(lab.project(store, *overrides), store, launch or lab.pool), embeddings)


def test_any_number_of_ranks_counts_each_user_once_with_the_same_result(lab):
    one, two, three = (evaluated(lab, f"compute.ranks={ranks}") for ranks in (1, 2, 3))
    assert one.read("ranks.parquet") == two.read("ranks.parquet") == three.read("ranks.parquet")
    assert one.read("figures.json") == two.read("figures.json") == three.read("figures.json")
    users = read_parquet(one, "ranks.parquet")["user_id"].to_pylist()
    assert len(set(users)) == len(users) == lab.dataset(lab.reference().store).facts["test_users"]


@pytest.mark.parametrize("filter_seen", [True, False])
def test_the_popularity_baseline_against_pandas(lab, filter_seen):
    log = lab.log()
    ranks = read_parquet(evaluated(lab, f"recommend.filter_seen={filter_seen}"), "ranks.parquet").to_pandas()
    held_out = log[log["user_id"].isin(ranks["user_id"])].groupby("user_id").tail(1)
    earlier = log.drop(held_out.index)
    counts, seen = earlier["item_id"].value_counts(), earlier.groupby("user_id")["item_id"].agg(set)
    for row in ranks.itertuples():
        rivals = counts.drop(list(seen[row.user_id])) if filter_seen else counts
        expected = (rivals >= rivals[row.item_id]).sum() if row.item_id in rivals else None
        assert (None if pd.isna(row.popular_rank) else row.popular_rank) == expected


def test_a_rerun_keeps_the_groups_that_were_done(lab, tmp_path):
    store = lab.copy(lab.reference().store)
    groups = len(Shards(lab.dataset(store), "test").groups)

    def dying_at_the_end(job):
        lab.pool(job)
        raise PipelineError("the launcher died")

    with pytest.raises(PipelineError, match="launcher died"):
        evaluated(lab, store=store, launch=dying_at_the_end)
    done = sorted(Path(store.uri).glob("work/evaluation/*/*.parquet"))
    assert len(done) == groups > 2
    done[0].unlink()
    done[1].write_bytes(done[1].read_bytes()[:100])
    again = evaluated(lab, store=store, launch=lab.pool.doing("tests.hooks:count_progress", tmp_path))
    assert (tmp_path / "total").read_text() == "2"
    assert again.read("ranks.parquet") == evaluated(lab).read("ranks.parquet")


def test_a_checkpoint_is_scored_on_another_dataset_by_item_id(lab, tmp_path):
    """A first user with a new item moves every other item to another row."""
    log = pd.concat(
        [pd.DataFrame({"user_id": "x", "item_id": ["new", "newer"], "timestamp": 10**9}), lab.log()]
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    store = lab.copy(lab.reference().store)
    project = lab.project(store, f"data.events={tmp_path}/log.csv")
    other = build_dataset(store, ingest(store, project.data), date(2025, 1, 1), project.data, project.split)
    embeddings = embed_items(
        open_pipeline(lab.project(store), store, lab.pool),
        store.open("checkpoint", lab.reference().checkpoint.version),
    )
    ours, theirs = evaluate(open_pipeline(project, store, lab.pool), embeddings, other), evaluated(lab)
    assert ours.version != theirs.version
    assert ours.facts["metrics"] == pytest.approx(theirs.facts["metrics"])
