import shutil
from pathlib import Path

import pandas as pd
import pytest

from rec_pipeline import GraphEmbeddings, Ranker
from rec_pipeline.cli.admin import collect_garbage, forget_users, store_status
from rec_pipeline.cli.inference import score_file
from rec_pipeline.cli.options import Source
from rec_pipeline.config.loading import load_project
from rec_pipeline.data.events import ingest
from rec_pipeline.data.sequences import end_of
from rec_pipeline.data.synthetic_shop import LAST_DAY
from rec_pipeline.data.users import UserSet
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.lifecycle import retention
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.dataset import dataset_as_of
from rec_pipeline.lifecycle.erasure import forget, writing_to
from rec_pipeline.lifecycle.failure import apply_rules_after_failure
from rec_pipeline.lifecycle.promotion import roll_back
from rec_pipeline.lifecycle.recommendations import refresh_lists
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT
from rec_pipeline.storage.current import current_lists, published
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.storage.verification import verify
from rec_pipeline.tasks.recommend.sources.counts import Counts
from rec_pipeline.tasks.registry import load_champion, open_pipeline, open_pipelines
from tests import records
from tests.command import contents, invoke, invoke_json, sets
from tests.lab import TINY
from tests.nights import DATES, NIGHTLY, REJECTED, night
from tests.stores import write
from tests.stores.released import FORMATS, released_folder, released_store, retrievers_shop
from tests.traces import event_times, files_naming, kinds_naming


def released(name, target):
    return released_store(1, name, target)


def alone(store, *overrides):
    return load_project(
        overrides=[f"store={store.uri}", "compute.device=cpu", "compute.threads=1", *overrides]
    )


def lists_of(store):
    with files.open_read(current_lists(store)) as file:
        return pd.read_parquet(file)


def sample_user(store):
    """One whom the latest report shows."""
    return read_parquet(store.all("evaluation")[-1], "ranks.parquet")["user_id"][0].as_py()


@pytest.mark.parametrize(
    ("format", "anywhere"), [*((one, "disk") for one in FORMATS), (FORMAT, "gcs")], indirect=["anywhere"]
)
def test_nothing_of_the_user_is_left_and_all_else_is(lab, format, anywhere):
    store = released_store(format, "retriever", anywhere)
    user, before, times = sample_user(store), lists_of(store), event_times(anywhere)
    log = retrievers_shop(lab, format).log.assign(time=lambda log: log["timestamp"] * 10**6)
    theirs = set(log.query("user_id == @user")["time"]) - set(log.query("user_id != @user")["time"])
    assert kinds_naming(anywhere, user) == {
        "source",
        "dataset",
        "evaluation",
        "report",
        "recommendations",
        "current",
    }
    reloader = load_champion(alone(store))

    forget(open_pipeline(alone(store)), UserSet.of([user]))
    assert not files_naming(anywhere, user) and event_times(anywhere) == times - theirs
    assert not verify(store).problems
    pd.testing.assert_frame_equal(lists_of(store), before.query("user_id != @user").reset_index(drop=True))
    reloader.refresh()
    assert not reloader.service.for_user(user, 3).personalized
    other = before["user_id"].iloc[-1]
    served = [item["item_id"] for item in reloader.service.for_user(other, 3).items]
    assert served == before.query("user_id == @other")["item_id"].tolist()


def test_a_rollback_works_and_later_runs_keep_the_user_out(lab, nights, nights_store, tmp_path):
    """Also out of a new file's bad rows, and although the exclusion list names the user."""
    user, project = sample_user(nights_store), lab.project(nights_store)
    forget(open_pipeline(project), UserSet.of([user]))
    assert roll_back(open_pipeline(project, nights_store, lab.pool)).version == nights[1].bundle.version
    events = shutil.copytree(lab.events, tmp_path / "events")
    good = "".join(f"{name},sku-0001,{lab.log()['timestamp'].max()}\n" for name in [user, *range(20)])
    (events / "late.csv").write_text(f"user_id,item_id,timestamp\n{good}{user},sku-0002,1,2,3\n")
    (tmp_path / "excluded.txt").write_text(user)
    run = night(
        lab, nights_store, LAST_DAY, f"data.events={events}", f"data.exclude_users={tmp_path}/excluded.txt"
    )
    assert run.obstacle is None and not files_naming(nights_store.uri, user)
    assert nights_store.all("events")[-1].facts["rejected"] == 1


def test_the_next_night_counts_without_the_user_even_if_it_is_rejected(lab, tmp_path):
    store, shop = released_store(FORMAT, "retriever", tmp_path / "store"), retrievers_shop(lab, FORMAT)
    user, day, bundle = sample_user(store), write.REJECTED_DAY, published(store)["bundle"]

    def counted():
        counts = Counts.load(store.open("sources", published(store)["sources"]), end_of(day), [])
        return pd.Series(counts.trending.all_time.counts, counts.items["item_id"].to_pylist())

    before = counted()
    forget(open_pipeline(alone(store)), UserSet.of([user]))
    night(lab, store, day, *shop.settings, *REJECTED)
    assert published(store)["bundle"] == bundle and not files_naming(store.uri, user)
    fall = before - counted()
    assert set(fall.index[fall > 0]) == set(shop.log.query("user_id == @user and day <= @day")["item_id"])


def test_the_next_model_starts_from_scratch_and_the_one_after_it_warm(lab, nights_store):
    forget(open_pipeline(lab.project(nights_store)), UserSet.of([sample_user(nights_store)]))
    first = night(lab, nights_store, DATES[-1])
    assert first.parent is None and first.obstacle is None
    assert night(lab, nights_store, LAST_DAY).parent == first.checkpoint.version


@pytest.mark.parametrize(("name", "user"), [("ranker", "u117"), ("graph", "299")])
def test_rankers_and_graphs_forget_too(lab, tmp_path, name, user):
    store = released(name, tmp_path / "store")
    rows = records.impressions(3000) if name == "ranker" else records.edges()

    def naming():
        """A graph's ids are so short that they occur as other numbers, outside of Parquet."""
        return [one for one in files_naming(store.uri, user) if name == "ranker" or one.endswith(".parquet")]

    assert {one.split("/")[0] for one in naming()} >= {"source", "dataset", "checkpoint", "bundle", "current"}
    forget(open_pipeline(alone(store)), UserSet.of([user]))
    assert not naming() and not verify(store).problems
    bundle = store_status(alone(store))["bundle"]
    if name == "ranker":
        before = Ranker.load(str(released_folder(1, name) / bundle.removeprefix(f"{store.uri}/"))).score(rows)
        pd.testing.assert_frame_equal(Ranker.load(bundle).score(rows), before)
    else:
        vectors = GraphEmbeddings.load(bundle).vectors("user")
        assert len(vectors) == 299 and vectors.index.notna().all()
    roll_back(open_pipeline(alone(store), store, lab.pool))
    assert lists_of(store).notna().all(axis=None)
    run = records.Bench(lab, tmp_path, rows, getattr(write, name.upper())).night(store=store)
    assert run.verdict.facts["comparison"] and not run.checkpoint.facts["lineage"]["parent"]
    assert not naming()


@pytest.mark.parametrize(("name", "user"), [("ranker", "u117"), ("graph", "299")])
def test_a_new_exclusion_reaches_their_lists_without_a_new_model(lab, tmp_path, name, user):
    store = released(name, tmp_path / "store")
    (tmp_path / "excluded.txt").write_text(user)
    assert (lists_of(store) == user).any(axis=None)
    refresh_lists(open_pipeline(alone(store, f"data.exclude_users={tmp_path}/excluded.txt"), store, lab.pool))
    assert not (lists_of(store) == user).any(axis=None)


def test_the_command_forgets_in_every_model_and_in_later_ones(lab, tmp_path):
    root, users = released("models", tmp_path / "store"), ["shopper-0002", write.EXCLUDED]
    said = invoke("forget", *users, "--store", root.uri).stdout
    assert all(left in said for left in ("source files", "weights", "counts"))
    assert invoke_json("verify", "--store", root.uri)["ok"]
    later = lab.project(Store(f"{root.uri}/models/later"))
    with writing_to(open_pipelines({"later": later}), "a test"):
        ingest(Store(later.store), later.data)
    assert not [name for user in users for name in files_naming(root.uri, user)]
    service = load_champion(alone(Store(f"{root.uri}/models/retriever"))).service
    assert service.for_user("shopper-0003", 3).personalized


def test_what_cannot_be_done_is_refused(tmp_path):
    def forget_in(store, *overrides, users=("someone",)):
        forget_users(Source(None, None, (f"store={store}", *overrides)), users)

    with pytest.raises(InputError, match="no store"):
        forget_in(tmp_path / "typo")
    store = released("retriever", tmp_path / "store")
    before = contents(store.uri)
    with pytest.raises(InputError, match="is empty"):
        forget_in(store.uri, users=[" "])
    with pytest.raises(InputError, match=r"impressions\.user_column"):
        forget_in(store.uri, "model.kind=masknet")
    assert contents(store.uri) == before

    Path(store.all("dataset")[0].file("items.parquet")).write_bytes(files.read_bytes(current_lists(store)))
    with pytest.raises(PipelineError, match="checksum"):
        forget_in(store.uri, users=["shopper-0002"])
    assert "interrupted" in store_status(alone(store))["problems"][0]


def test_gc_erases_the_excluded_until_the_list_lets_them_back(lab, nights, nights_store, tmp_path):
    user, excluding = sample_user(nights_store), f"data.exclude_users={tmp_path}/excluded.txt"
    (tmp_path / "excluded.txt").write_text(user)
    refresh_lists(open_pipeline(lab.project(nights_store, excluding), nights_store, lab.pool))
    retention.collect(open_pipeline(alone(nights_store), nights_store))
    assert not files_naming(nights_store.uri, user) and not verify(nights_store).problems

    run = night(lab, nights_store, DATES[-1])
    assert run.dataset.facts["events"] == nights[-1].dataset.facts["events"]
    assert user in read_parquet(run.dataset, "users.parquet")["user_id"].to_pylist()


def test_a_night_that_fails_on_a_bad_file_applies_new_rules(lab, nights_store, tmp_path):
    user, item = lists_of(nights_store).iloc[0][["user_id", "item_id"]]
    events = shutil.copytree(lab.events, tmp_path / "events")
    (events / "new.csv").write_text("no,such,columns\n1,2,3\n")
    (tmp_path / "excluded.txt").write_text(user)
    (tmp_path / "blocked.txt").write_text(item)
    rules = (f"data.exclude_users={tmp_path}/excluded.txt", f"recommend.block_items={tmp_path}/blocked.txt")
    invoke("run", "--events", events, "--store", nights_store.uri, *sets(*TINY, *NIGHTLY, *rules), status=2)
    ruled = lists_of(nights_store)
    assert user not in set(ruled["user_id"]) and item not in set(ruled["item_id"])

    # A bad rule file holds up no other rule, and a failed run that names none lifts none.
    (tmp_path / "excluded.txt").write_text(f"{user}\n{(other := ruled['user_id'][0])}")
    (tmp_path / "blocked.txt").unlink()
    for project in (lab.project(nights_store, *rules), lab.project(nights_store)):
        apply_rules_after_failure(open_pipelines({"": project}, lab.pool))
        pd.testing.assert_frame_equal(
            lists_of(nights_store), ruled[ruled["user_id"] != other].reset_index(drop=True)
        )


def test_an_exclusion_reaches_the_lists_even_if_no_rank_starts(lab, nights_store, tmp_path):
    def broken(job):
        raise PipelineError("The cluster is down.")

    (tmp_path / "excluded.txt").write_text(user := sample_user(nights_store))
    reloader = load_champion(alone(nights_store))
    excluding = lab.project(nights_store, f"data.exclude_users={tmp_path}/excluded.txt")
    apply_rules_after_failure(open_pipelines({"": excluding}, broken))
    assert user not in set(lists_of(nights_store)["user_id"])
    reloader.refresh()
    assert not reloader.service.for_user(user, 3).personalized

    # A run without the list lifts the exclusion, and a rollback inherits it.
    refresh_lists(open_pipeline(lab.project(nights_store), nights_store, lab.pool))
    assert user in set(lists_of(nights_store)["user_id"])
    apply_rules_after_failure(open_pipelines({"": excluding}, broken))
    roll_back(open_pipeline(alone(nights_store), nights_store, lab.pool))
    assert user not in set(lists_of(nights_store)["user_id"])


def test_a_list_that_cannot_be_read_stops_gc_and_is_named_where_it_is_passed_over(tmp_path, caplog):
    store, excluding = released("retriever", tmp_path / "store"), f"data.exclude_users={tmp_path}/excluded"
    (tmp_path / "excluded").write_text("shopper-0002\nshopper-0003,shopper-0004\n")
    with pytest.raises(InputError, match="excluded, line 2"):
        collect_garbage(Source(None, None, (f"store={store.uri}", excluding)), dry_run=False)
    Rules.in_force(store, alone(store, excluding), lenient=True)
    assert "data.exclude_users stays as it was" in caplog.text


def test_evaluate_and_tune_let_no_excluded_user_back_unasked(lab, tmp_path):
    store = released("models/models/retriever", tmp_path / "store")
    before = contents(store.uri)
    with pytest.raises(InputError, match="keeps 1 user"):
        dataset_as_of(open_pipeline(lab.project(store)), LAST_DAY)
    assert contents(store.uri) == before
    dataset = dataset_as_of(open_pipeline(lab.project(store, "data.exclude_users=null")), LAST_DAY)
    assert write.EXCLUDED in read_parquet(dataset, "users.parquet")["user_id"].to_pylist()


def test_score_inherits_the_exclusions(lab, tmp_path):
    store = released("ranker", tmp_path / "store")
    (tmp_path / "excluded.txt").write_text("u117")
    refresh_lists(open_pipeline(alone(store, f"data.exclude_users={tmp_path}/excluded.txt"), store, lab.pool))
    (rows := records.impressions(3000)).to_csv(tmp_path / "rows.csv", index=False)
    scored = score_file(alone(store), str(tmp_path / "rows.csv"), str(tmp_path / "scores.parquet"))
    assert scored["rows"] == (rows["user"] != "u117").sum() < len(rows)


def test_a_seller_goes_from_the_copies_of_the_catalogue(lab, nights, nights_store, tmp_path):
    """A small number goes only from a column of people, and filters on the other values still work."""
    user, items = sample_user(nights_store), pd.read_csv(lab.items)
    items = items.assign(sellerId="12|13", stock=12, last_seen=[user, *["shopper-9999"] * (len(items) - 1)])
    items.to_csv(tmp_path / "items.csv", index=False)

    def release(catalogue):
        pipeline = open_pipeline(lab.project(nights_store, *NIGHTLY, catalogue), nights_store, lab.pool)
        refresh_lists(pipeline)
        return make_bundle(pipeline, nights[2].evaluation, nights[2].checkpoint)

    def cells(version):
        copy = read_parquet(nights_store.open("bundle", version), "_catalogue.parquet")
        return copy.select(["sellerId", "stock", "last_seen"]).to_pylist()[:2]

    bundle = release(catalogue := f"data.items={tmp_path}/items.csv")
    assert "bundle" in kinds_naming(nights_store.uri, user)
    forget(open_pipeline(lab.project(nights_store)), UserSet.of([user, "12"]))
    expected = [{"sellerId": ["13"], "stock": ["12"], "last_seen": own} for own in ([], ["shopper-9999"])]
    assert cells(bundle.version) == expected == cells(release(catalogue).version)
    assert not files_naming(nights_store.uri, user) and not verify(nights_store).problems


def test_a_number_is_forgotten_also_when_given_as_a_float(tmp_path):
    store = released("graph", tmp_path / "store")
    assert (lists_of(store) == "299").any(axis=None)
    assert invoke_json("forget", "299.0", "--store", store.uri)["users"] == 1
    assert not (lists_of(store) == "299").any(axis=None)
