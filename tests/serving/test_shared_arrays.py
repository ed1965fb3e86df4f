from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rec_pipeline.data.users import UserSet
from rec_pipeline.serving.shared_arrays import FOLDER_VARIABLE, shared_arrays
from rec_pipeline.tasks.recommend.known_users import KnownUsers


def test_one_worker_makes_the_arrays_and_old_ones_outlive_their_files(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    made = []

    def load(key):
        return shared_arrays("numbers", key, lambda: made.append(key) or {"own": np.full(3, key)})["own"]

    with ThreadPoolExecutor(4) as pool:
        old = list(pool.map(load, [1] * 4))
    assert load(2).tolist() == [2] * 3 and made == [1, 2]
    assert [np.load(path).tolist() for path in tmp_path.rglob("*.npy")] == [[2] * 3]
    assert all(one.tolist() == [1] * 3 and not one.flags.writeable for one in old)


@pytest.mark.parametrize("mapped", [False, True])
def test_known_users_have_the_events_of_the_log(lab, tmp_path, monkeypatch, mapped):
    if mapped:
        monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    log, excluded = lab.log(), "shopper-0001"
    items = pd.Index(log["item_id"].unique()[::-1])
    users = KnownUsers(lab.dataset(lab.new_store()), pa.array(list(items)), UserSet.of([excluded]), "test")
    for user, events in log[log["user_id"] != excluded].groupby("user_id"):
        assert sorted(items[users.histories.take([users.row(user)]).items]) == sorted(events["item_id"])
    assert [users.row(user) for user in (excluded, "nobody", "", None)] == [None] * 4
    ids = users.ids.ids.to_pylist()
    for rows in ([5, 6, 7], [5, 7, 6], [len(ids) - 1, -1], [-1, 0], []):
        wanted = pa.array([ids[row] if row >= 0 else "nobody" for row in rows], pa.string())
        assert users.rows(wanted).tolist() == rows
    assert bool(list(tmp_path.rglob("*.npy"))) == mapped
