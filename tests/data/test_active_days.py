from datetime import date, timedelta

import pandas as pd
import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.split import LeaveOneOutSplit, TimeSplit
from rec_pipeline.data.active_days import first_active_day, last_active_day
from rec_pipeline.data.events import ingest
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.dataset import make_dataset, read_events
from rec_pipeline.lifecycle.dates import choose_as_of, first_date, today
from rec_pipeline.lifecycle.watching import dates_to_train
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipeline
from tests import records
from tests.data.datasets import DAY, build, log_of, random_log

MONTH = dict.fromkeys(range(30), 400)
SPARSE = dict.fromkeys(range(0, 300, 3), 2)
QUIET_SUNDAYS = {day: 8 if day % 7 == 6 else 400 for day in range(28)}


@pytest.mark.parametrize(
    ("log", "strays"),
    [
        (MONTH, {30: 1}),
        (MONTH, {30: 30}),
        (MONTH, {400: 90}),
        (MONTH, {30: 9, 31: 2, 90: 1, 9000: 3}),
        (MONTH, dict.fromkeys(range(40, 400, 7), 1)),
        (MONTH, dict.fromkeys(range(395, 405), 2)),
        (SPARSE, {700: 3}),
        (QUIET_SUNDAYS, {400: 1}),
    ],
)
def test_strays_at_either_end_do_not_count(log, strays):
    assert last_active_day(log | strays) == max(log)
    assert first_active_day({-day: count for day, count in (log | strays).items()}) == -max(log)


@pytest.mark.parametrize(
    "log",
    [
        MONTH | {30: 60},
        MONTH | {42: 150},
        SPARSE | {304: 1},
        QUIET_SUNDAYS,
        {day: 1 + int(20_000 * 0.9**day) for day in range(150)},
        {0: 3, 50: 1},
    ],
    ids=["a slow day", "open again", "sparse", "quiet every week", "dwindling", "tiny"],
)
def test_a_last_day_that_counts(log):
    assert last_active_day(log) == max(log)


TASKS = {
    "retrieval": (random_log, ("data.lookback_days=20",)),
    "leave_one_out": (random_log, ("split.kind=leave_one_out", "data.lookback_days=20")),
    "ranking": (lambda: records.impressions(3000), (*records.RANKER, "data.lookback_days=20")),
    "graph": (lambda: records.edges(3000), records.GRAPH),
}


@pytest.mark.parametrize("task", TASKS)
def test_strays_choose_no_date_and_no_window(tmp_path, task):
    log, settings = TASKS[task][0](), TASKS[task][1]

    def dataset_of(name, rows, wanted=None):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        places = (f"store={tmp_path / name}", f"data.events={tmp_path / name}.csv")
        project = load_project(overrides=[*places, *settings])
        events = read_events(open_pipeline(project, store := Store(project.store)))
        assert (first_date(project, events), choose_as_of(events, project, None)) == (
            date(2024, 1, 1),
            records.LAST_DAY,
        )
        watched = list(dates_to_train(open_pipeline(project, store), events, today()))
        assert watched == [records.LAST_DAY - timedelta(days=back) for back in (2, 1, 0)]
        return make_dataset(open_pipeline(project, store), events, choose_as_of(events, project, wanted))

    def with_strays(*days):
        last = log.nlargest(len(days), "timestamp")
        return pd.concat([log, last.assign(timestamp=last["timestamp"] + [day * DAY for day in days])])

    clean, late = dataset_of("clean", log), dataset_of("late", with_strays(1, 1, 40, 365), today())
    assert (late.version, late.manifest.files, late.facts) == (
        clean.version,
        clean.manifest.files,
        clean.facts,
    )
    assert dataset_of("early", with_strays(-4000, -400)).facts["windows"] == clean.facts["windows"]


def test_an_early_stray_is_no_day_to_train_on(tmp_path):
    log = pd.concat([random_log(days=2), log_of(u1="a-300 b-300")])
    with pytest.raises(InputError, match="span 2 day"):
        build(tmp_path, log, TimeSplit())
    assert build(tmp_path, log, LeaveOneOutSplit()).facts["events"] == len(log)


@pytest.mark.parametrize(
    ("file", "last_day"),
    [
        ("yoochoose/clicks.tsv.gz", "2014-04-07"),
        ("beauty/events.csv", "2014-12-02"),
        ("beauty/dated_events.csv", "2014-07-23"),
        ("retailrocket/events.csv.gz", "2015-09-18"),
    ],
)
def test_the_last_day_of_real_logs(real_data, tmp_path, file, last_day):
    events = ingest(Store(str(tmp_path)), DataSettings(events=str(real_data / file)))
    assert str(events.default_as_of(today())) == last_day
