from datetime import date
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.events import Events, SchemaError, ingest
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from tests.data.logs import HEADER, SECONDS, write

DAY_13, DAY_14, DAY_15 = (date(2024, 3, day) for day in (13, 14, 15))
ROWS = ["u1,tea,2024-03-13 09:00", "u1,mug,2024-03-13 09:00", "u2,a long name of a pot,2024-03-14 23:59:59"]


def log(*rows):
    return HEADER + "".join(f"{row}\n" for row in rows)


@pytest.fixture
def run(tmp_path):
    def run(events=tmp_path / "log", **settings):
        return ingest(Store(str(tmp_path / "store")), DataSettings(events=str(events), **settings))

    return run


def converted(events):
    sources = [artifact for artifact in events.store.published if artifact.kind == "source"]
    return sorted(Path(source.inputs["uri"]).name for source in sources)


def test_events_are_rebuilt_from_their_artifact_in_a_moved_store(tmp_path, run):
    write(tmp_path / "log/b.csv", log("u3,cup,2024-03-15 00:00", "u3,,2024-03-15 00:00"))
    write(tmp_path / "log/a.csv", log(*ROWS))
    version = run().artifact.version
    store = Store(str((tmp_path / "store").rename(tmp_path / "moved")))
    events = Events(store, store.open("events", version))
    facts = {key: events.artifact.facts[key] for key in ("events", "rejected", "files", "first", "last")}
    assert list(facts.values()) == [4, 1, 2, "2024-03-13T09:00:00Z", "2024-03-15T00:00:00Z"]
    assert (events.timed, events.first_day, events.last_day) == (True, DAY_13, DAY_15)
    assert events.daily_counts() == {DAY_13: 2, DAY_14: 1, DAY_15: 1}
    assert (events.default_as_of(DAY_15), events.default_as_of(date(2030, 1, 1))) == (DAY_14, DAY_15)
    assert [pq.read_metadata(part).num_rows for part in events.parts(DAY_15)] == [3, 1]
    (part,) = events.parts(DAY_14)
    assert pq.read_table(part).to_pylist()[1] == {"user_id": "u1", "item_id": "mug", "time": SECONDS * 10**6}
    assert pq.read_table(events.rejects()).to_pylist() == [
        {"file": str(tmp_path / "log/b.csv"), "line": 3, "reason": "no id in item_id", "text": ""}
    ]


def test_only_new_and_changed_files_are_converted(tmp_path, run):
    write(tmp_path / "log/a.csv", log(ROWS[0]))
    write(tmp_path / "log/b.csv", log(ROWS[1]))
    assert converted(run()) == ["a.csv", "b.csv"]
    assert run(lookback_days=3, checks={"max_reject_share": 0.5}).store.published == []
    write(tmp_path / "log/c.csv", log(ROWS[2]))
    assert converted(run()) == ["c.csv"]
    write(tmp_path / "log/a.csv", log(ROWS[0].replace("tea", "pot")))
    assert converted(run()) == ["a.csv"]
    (tmp_path / "log/b.csv").unlink()
    events = run()
    assert (converted(events), events.artifact.facts["events"]) == ([], 2)
    assert converted(run(source={"timezone": "Asia/Tokyo"})) == ["a.csv", "c.csv"]


def test_the_digest_sees_nothing_after_its_day(tmp_path, run):
    before = run(write(tmp_path / "before.csv", log(*ROWS)))
    after = run(write(tmp_path / "after.csv", log("u9,new,2024-03-15 00:00", *ROWS, "bad row")))
    assert before.digest(DAY_14) == after.digest(DAY_14)
    assert before.digest(DAY_15) != after.digest(DAY_15)


def test_the_digest_sees_content_and_order(tmp_path, run):
    text = log(*ROWS)
    changes = [
        ("u1,tea", "u2,tea"),
        ("u1,tea", "tea,u1"),
        ("u1,tea", "u1t,ea"),
        ("a pot", "a pet"),
        (":59\n", ":58\n"),
    ]
    logs = [text, log(ROWS[1], ROWS[0], ROWS[2]), log(*ROWS, ROWS[2]), *(text.replace(*c) for c in changes)]
    digests = {run(write(tmp_path / f"{n}.csv", content)).digest(DAY_14) for n, content in enumerate(logs)}
    assert len(digests) == len(logs)


def test_the_digest_does_not_see_how_events_are_stored(tmp_path, run, bucket):
    whole = run(write(tmp_path / "whole.csv", log(*ROWS)))
    write(tmp_path / "log/1.parquet", {"user": ["u1"], "item": ["tea"], "ts": [SECONDS]})
    write(tmp_path / "log/2.csv", log(ROWS[2], ROWS[1]))
    for path in (tmp_path / "log").iterdir():
        files.create(f"{bucket}/log/{path.name}", path.read_bytes())
    remote = ingest(Store(f"{bucket}/store"), DataSettings(events=f"{bucket}/log"))
    assert whole.digest(DAY_14) == run().digest(DAY_14) == remote.digest(DAY_14)


def test_a_rerun_in_a_bucket_takes_as_few_requests_for_many_files_as_for_one(bucket, gcs_proxy):
    def requests_of_a_rerun():
        data = DataSettings(events=f"{bucket}/log")
        ingest(Store(f"{bucket}/store"), data)
        before = len(gcs_proxy.requests)
        ingest(Store(f"{bucket}/store"), data)
        return len(gcs_proxy.requests) - before

    files.create(f"{bucket}/log/0.csv", log(*ROWS).encode())
    for_one = requests_of_a_rerun()
    for number in range(1, 5):
        files.create(f"{bucket}/log/{number}.csv", log(*ROWS).encode())
    assert requests_of_a_rerun() == for_one > 0


def test_an_untimed_log_has_no_days(tmp_path, run):
    events = run(write(tmp_path / "a.csv", "user,item\nu,a\nu,b\n"), source={"order": "file"})
    swapped = run(write(tmp_path / "b.csv", "user,item\nu,b\nu,a\n"), source={"order": "file"})
    assert (events.timed, events.first_day, events.daily_counts()) == (False, None, {})
    assert events.default_as_of(DAY_14) == DAY_14
    assert events.digest(date(1960, 1, 1)) == events.digest(DAY_14) != swapped.digest(DAY_14)
    assert len(events.parts(date(1960, 1, 1))) == 1


def test_bad_input_leaves_the_store_as_it_was(tmp_path, run):
    write(tmp_path / "log/a.csv", log(*ROWS))
    run()
    before = sorted((tmp_path / "store").rglob("*"))
    write(tmp_path / "log/b.csv", log(*ROWS))
    write(tmp_path / "log/c.csv", "user_id,timestamp\nu,1\n")
    with pytest.raises(SchemaError, match=r"c\.csv has no item column"):
        run()
    assert sorted((tmp_path / "store").rglob("*")) == before


def test_later_parts_take_the_nearest_header(tmp_path, run):
    parts = {
        "a-0": f"item_id,user_id,ts\ni0,u0,{SECONDS}",
        "a-1": f"i1,u1,{SECONDS}",
        "a-2": f"i2,u2,{SECONDS}",
    }
    parts |= {"b-0": "ts,user_id,item_id", "b-1": f"{SECONDS},u3,i3", "c": f"u4::i4::5::{SECONDS}"}
    for name, content in parts.items():
        write(tmp_path / "log" / name, content)
    rows = pq.read_table(run().parts(DAY_13)).to_pylist()
    assert [(row["user_id"], row["item_id"]) for row in rows] == [(f"u{n}", f"i{n}") for n in range(5)]


def test_a_day_whose_users_are_lost_is_not_read_by_its_sessions(tmp_path, run):
    write(tmp_path / "log/a.csv", f"session_id,{HEADER}s1,u1,tea,{SECONDS}\n")
    write(tmp_path / "log/b.csv", f"session_id,{HEADER}s2,,tea,{SECONDS}\n")
    with pytest.raises(SchemaError, match=r"'user_id' in .*a\.csv and 'session_id' in .*b\.csv"):
        run()


def test_a_log_that_gives_nothing_is_refused(tmp_path, run):
    with pytest.raises(InputError, match="holds no events"):
        run(write(tmp_path / "a.csv", HEADER))
    typed = write(tmp_path / "b.csv", f"event,{HEADER}view,{ROWS[0]}\n")
    with pytest.raises(InputError, match=r"filtered out by data\.event_types.*'view'"):
        run(typed, event_types="veiw")
    assert not list((tmp_path / "store").rglob("*"))
    assert "No event has the type 'by'" in run(typed, event_types="view,by").summary.warnings[0]


def test_a_failing_bucket_is_no_bad_input_and_finished_files_are_kept(
    tmp_path, run, bucket, gcs_proxy, monkeypatch
):
    monkeypatch.setenv("REC_PIPELINE_GCS_PATIENCE", "0.1")
    for name in ("a.csv", "b.csv"):
        files.create(f"{bucket}/log/{name}", log(*ROWS).encode())
    gcs_proxy.inject(503, times=None, path="b.csv")
    with pytest.raises(PipelineError, match=r"b\.csv") as failure:
        run(f"{bucket}/log")
    assert failure.value.exit_status == 1
    (kept,) = Store(str(tmp_path / "store")).all("source")
    assert kept.inputs["uri"].endswith("a.csv")
