from datetime import date

import pandas as pd
import pytest

from rec_pipeline.data.changes import count_withdrawn
from rec_pipeline.lifecycle.dataset import make_dataset
from rec_pipeline.tasks import registry
from rec_pipeline.tasks.recommend.dataset.changes import trained_targets
from rec_pipeline.tasks.registry import open_pipeline
from tests import records
from tests.data.datasets import DAY, START, build, histories, log_of
from tests.data.test_repeats import LOG, TASKS, deliver


def withdrawn(earlier, later, task="retrieval"):
    return count_withdrawn(*registry.TASKS[task].hashed_events(earlier, later), memory_limit=2**28)


def dataset_of(folder, log, day, *settings):
    project, events = deliver(folder, {"log.csv": log}, *settings)
    return make_dataset(open_pipeline(project, events.store), events, day)


@pytest.mark.parametrize("task", TASKS)
def test_what_counts_as_withdrawn(tmp_path, task):
    log, settings = TASKS[task]
    item = {"retrieval": "item_id", "ranking": "item", "graph": "destination"}[task]
    days = (log["timestamp"] - START) // DAY
    earlier = dataset_of(tmp_path / "earlier", log, date(2024, 1, 25), *settings)

    def corrected(rows):
        return log.assign(**{item: log[item].mask(rows, "other")})

    late = log[days == 10].assign(timestamp=lambda rows: rows["timestamp"] + 1)
    cases = {
        "the same": (log, 0),
        "reordered": (log[::-1], 0),
        "late events": (pd.concat([log, late]), 0),
        "aged out": (log[350:], 0),
        "aged out but for stragglers": (pd.concat([log[350:], log[:350:50]]), 0),
        "a later day corrected": (corrected(days == 27), 0),
        "a day withdrawn": (log[days != 10], (days == 10).sum()),
        "the second day withdrawn": (log[days != 1], (days == 1).sum()),
        "corrected beside late events": (pd.concat([corrected(log.index == late.index[0]), late]), 1),
        "the first event corrected": (corrected(log.index == 0), 1),
        "the first days corrected": (corrected(days < 3), (days < 3).sum()),
        "corrected as others age out": (corrected(log.index == 1000)[350:], 351),
    }
    for name, (rows, expected) in cases.items():
        later = dataset_of(tmp_path / name, rows, records.LAST_DAY, *settings)
        assert withdrawn(earlier, later, task) == expected, name


def test_a_moving_lookback_and_its_core_filter_withdraw_nothing(tmp_path):
    settings = ("data.lookback_days=15", "data.min_user_events=4", "data.min_item_events=4")
    earlier, later, corrected = (
        dataset_of(tmp_path / str(number), log, date(2024, 1, day), *settings)
        for number, (log, day) in enumerate([(LOG, 25), (LOG, 30), (LOG.drop(range(2000, 2020)), 30)])
    )
    assert withdrawn(earlier, later) == 0 < withdrawn(earlier, corrected)


def test_a_target_is_trained_on_only_if_it_is_the_same_event(tmp_path):
    others = {"dan": "a0 b1 c2 d3"}
    earlier = build(tmp_path / "1", log_of(ann="a1 b2", bob="a1 b2", cat="a1 b2 c3 d4", **others))
    later = build(tmp_path / "2", log_of(ann="a0 a1 b2", bob="a1 b2 b3", cat="a1 c3 d4 b5", **others))
    trained = dict(zip(histories(later, "test"), trained_targets(earlier, later, "test"), strict=True))
    assert trained == {"ann": True, "bob": False, "cat": True, "dan": False}
