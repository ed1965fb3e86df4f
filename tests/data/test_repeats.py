import numpy as np
import pandas as pd
import pytest

from rec_pipeline.cli.inspection import inspect_source
from rec_pipeline.config.loading import load_project
from rec_pipeline.data import events as events_module
from rec_pipeline.data import repeats
from rec_pipeline.lifecycle.dataset import make_dataset, read_events
from rec_pipeline.tasks.registry import open_pipeline
from tests import records
from tests.data.datasets import DAY, START, log_of, random_log


def events_with_equal_lines():
    log = random_log().assign(timestamp=lambda log: START + np.arange(len(log)) * 30 * DAY // len(log))
    return pd.concat([log, log[::20]]).sort_values("timestamp", kind="stable", ignore_index=True)


LOG = events_with_equal_lines()
TASKS = {
    "retrieval": (LOG, ()),
    "ranking": (records.impressions(3300), records.RANKER),
    "graph": (records.edges(3300), records.GRAPH),
}


def deliver(folder, files, *settings):
    """Adds files to the folder's log, in the formats that their names say."""
    (folder / "log").mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        (rows.to_parquet if name.endswith("parquet") else rows.to_csv)(folder / "log" / name, index=False)
    project = load_project(overrides=[f"store={folder}/store", f"data.events={folder}/log", *settings])
    return project, read_events(open_pipeline(project))


def dataset_of(project, events):
    dataset = make_dataset(open_pipeline(project, events.store), events, records.LAST_DAY)
    return dataset.version, dataset.facts, dataset.read("index/test.json")


@pytest.mark.parametrize("task", TASKS)
def test_copies_and_overlapping_exports_give_the_clean_dataset(tmp_path, task, monkeypatch):
    monkeypatch.setattr(repeats, "_ROWS_AT_ONCE", 50)
    monkeypatch.setattr(events_module, "_BATCH_ROWS", 70)
    log, settings = TASKS[task]
    deliveries = {
        "copies": {"a.csv": log, "a.csv.gz": log, "b.parquet": log},
        "reordered": {"a.csv": log, "b.csv": log.sample(frac=1, random_state=0)},
        "cumulative": {"1.csv": log[:1000], "2.csv": log[:2000], "3.csv": log},
        "rolling": {
            "1.csv": log[:1500],
            "2.csv": log[1450:1520],
            "3.csv": log[1480:2500],
            "4.csv": log[2000:],
        },
        "compacted": {"all.parquet": log, **{f"part-{n}.csv": log[n::3] for n in range(3)}},
    }
    clean = dataset_of(*deliver(tmp_path / "clean", {"a.csv": log}, *settings))
    assert clean[1]["events"] == len(log)
    for name, files in deliveries.items():
        project, events = deliver(tmp_path / name, files, *settings)
        assert dataset_of(project, events) == clean, name
        assert events.summary.repeated == sum(map(len, files.values())) - len(log)
        assert "count once" in events.summary.warnings[-1]
        inspected = inspect_source(project.data, reader=open_pipeline(project).task.reader(project))
        assert inspected.summary.events == len(log)


def test_exports_that_are_cut_by_row_overlap_whatever_their_times(tmp_path):
    log = LOG.sample(frac=1, random_state=0)
    _, events = deliver(tmp_path, {"1.csv": log[:2000], "2.csv": log[1200:]})
    assert events.summary.events == len(log)


def test_a_second_export_adds_its_late_rows(tmp_path):
    _, events = deliver(tmp_path, {"1.csv": LOG.drop(LOG.index[5::40]), "2.csv": LOG})
    assert events.summary.events == len(LOG)


VIEWS = log_of(ann="a0 b0 c0 d1")
FEW_KINDS = pd.DataFrame({"user_id": "ann", "item_id": list("ab" * 100), "timestamp": START})


@pytest.mark.parametrize(
    "files",
    [
        [LOG[:22], LOG[22:]],
        [LOG[0::2], LOG[1::2]],
        [VIEWS.assign(event="view"), VIEWS[2:].assign(event="purchase")],
        [FEW_KINDS[:120], FEW_KINDS[120:]],
    ],
    ids=["cut between equal lines", "dealt out", "another type", "few kinds of row"],
)
def test_equal_rows_of_files_that_are_no_copies_all_count(tmp_path, files):
    assert len(files[0].merge(files[1], on=["user_id", "item_id", "timestamp"]))
    _, events = deliver(tmp_path, {f"{number}.csv": rows for number, rows in enumerate(files)})
    assert events.summary.events == sum(map(len, files))


def test_without_times_only_a_whole_copy_is_dropped(tmp_path):
    log = LOG.drop(columns="timestamp")
    _, events = deliver(tmp_path, {"a.csv": log, "b.csv.gz": log, "c.csv": log[:9]}, "data.source.order=file")
    assert events.summary.events == len(log) + 9


def test_days_that_were_compared_are_not_read_again(tmp_path, monkeypatch):
    deliver(tmp_path, {"1.csv": LOG[0::2], "2.csv": LOG[1::2]})
    monkeypatch.delattr(events_module, "_batches")
    _, events = deliver(tmp_path, {"3.csv": log_of(ann="a30"), "copy.csv": LOG[0::2]})
    assert events.summary.events == len(LOG) + 1
