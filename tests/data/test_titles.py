from datetime import date

import pyarrow as pa
import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.split import LeaveOneOutSplit
from rec_pipeline.data.catalogue import read_titles
from rec_pipeline.data.events import ingest
from rec_pipeline.data.titles import are_titles, titles_of
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset.build import build_dataset
from tests.data.logs import write

USERS, ITEMS = pa.array(["ann", "ann", "bob", "bob", "cy", "cy"]), pa.array([1, 2, 1, 3, 2, 3])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Tea", "Cup", "Tea ", "Pot", "Cup", "Pot"], True),
        (["Tea", "Cup", "Tea", "", None, "Pot"], True),
        (["Ann A", "Ann A", "Bob B", "Bob B", "Cy C", "Cy C"], False),
        (["Great", "Broke", "Fine", "Great", "Nice", "Great"], False),
        (["page view"] * 6, False),
        (["1", "2", "1", "3", "2", "3"], False),
        ([""] * 6, False),
    ],
)
def test_titles_belong_to_items(texts, expected):
    assert are_titles(pa.array(texts), USERS, ITEMS) is expected


def test_one_customers_repeats_do_not_make_their_name_a_title():
    assert not are_titles(
        pa.array(["Ann", "Ann", "Bob", "Bob"]), pa.array([1, 1, 2, 2]), pa.array([7, 7, 8, 8])
    )


def test_a_dataset_has_each_items_commonest_title_so_far_and_the_catalogues_wins(tmp_path):
    lines = [("tea", "Tea"), ("tea", "Tea"), ("tea", "damaged"), ("cup", "Cup"), ("pot", ""), ("mug", "Mug")]
    lines += [("mug", ""), ("mug", "")]
    rows = [f"{user},{item},2024-03-01,{title}" for user in "ab" for item, title in lines]
    rows += ["a,tea,2024-03-02,Renamed"] * 9
    data = DataSettings(events=write(tmp_path / "log", "\n".join(["user,sku,date,product name", *rows])))
    store, ids = Store(str(tmp_path / "store")), pa.array(["tea", "cup", "pot", "mug"])
    first, second = (
        build_dataset(store, ingest(store, data), date(2024, 3, day), data, LeaveOneOutSplit())
        for day in (1, 2)
    )
    assert titles_of(ids, read_titles(data), first).to_pylist() == ["Tea", "Cup", None, "Mug"]
    catalogue = pa.table({"item_id": ["cup", "mug"], "title": ["Teacup", ""]})
    assert titles_of(ids, catalogue, second).to_pylist() == ["Renamed", "Teacup", None, "Mug"]
