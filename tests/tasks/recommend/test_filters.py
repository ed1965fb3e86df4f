import pandas as pd
import pyarrow as pa
import pytest

from rec_pipeline.config.loading import load_project
from rec_pipeline.errors import RequestError
from rec_pipeline.tasks.recommend.filters import ItemFilters
from rec_pipeline.tasks.recommend.item_columns import digest_of, read_item_columns

CATALOGUE = """sku,name,aisle,price,in_stock,added,g:size,weight
a,Green tea,Tea|Gifts,2.50,TRUE,2024-03-01,007,1 kg
b,Wait...,tea,10.0,false,2024-03-05T18:00:00,7,2
c,Rice,O'Neil; DROP TABLE items,,True ,2024-04-01,,3
d,Soap,,-1,true,,7,4
"""
IDS = pa.array(list("abcde"))


def columns_of(path):
    return read_item_columns(load_project(overrides=[f"data.items={path}"]))


@pytest.fixture(scope="module")
def filters(tmp_path_factory):
    (path := tmp_path_factory.mktemp("catalogue") / "items.csv").write_text(CATALOGUE)
    return ItemFilters(columns_of(path), IDS)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([], "abcde"),
        (["aisle:tea"], "ab"),
        (["AISLE: Gifts"], "a"),
        (["aisle:gifts", "aisle:O'Neil; DROP TABLE items"], "ac"),
        (["aisle:' OR 1=1 --"], ""),
        (["aisle:.*"], ""),
        (["aisle:tea", "in_stock:true"], "a"),
        (["in_stock:true"], "acd"),
        (["price:2.5"], "a"),
        (["price:10"], "b"),
        (["price:2.5..10"], "ab"),
        (["price:..2.5"], "ad"),
        (["price:-1..", "price:..9"], "ad"),
        (["added:2024-03-01..2024-03-05"], "ab"),
        (["g:size:7"], "bd"),
        (["name:Wait..."], "b"),
        (["sku:c"], "c"),
    ],
)
def test_what_a_filter_matches(filters, given, expected):
    assert "".join(IDS.filter(filters.matching(tuple(given))).to_pylist()) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("colour:red", "no column 'colour'. It has: sku, name, aisle"),
        ("aisle", "COLUMN:VALUE"),
        ("aisle:", "no value"),
        ("price:cheap..dear", "takes numbers"),
        ("price:nan..", "takes numbers"),
        ("price:9..1", "lower one first"),
        ("price:..", "needs a bound"),
        ("added:1..2", "takes dates"),
        ("aisle:1..2", "column aisle has others"),
        ("weight:1..2", "such as '1 kg'"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(filters, given, message):
    with pytest.raises(RequestError, match=message):
        filters.matching((given,))


def test_without_a_catalogue_every_filter_is_refused():
    assert ItemFilters(None, IDS).matching(()).all()
    with pytest.raises(RequestError, match=r"Set data\.items"):
        ItemFilters(None, IDS).matching(("aisle:tea",))


def test_typed_columns_filter_as_text_does_and_the_digest_follows_any_cell(tmp_path):
    frame = pd.DataFrame(
        {
            "item_id": list("abc"),
            "in_stock": [True, False, True],
            "price": [2.5, 10, None],
            "tags": [["x", "y"], [], ["y"]],
            "added": pd.to_datetime(["2024-03-01", "2024-03-05", None]),
            "vector": [[0.5], [1.5], [2.5]],
            "CustomerID": ["ann", "bob", "cy"],
            "story": ["word " * 100] * 3,
            "maker": [{"name": "m"}] * 3,
        }
    )
    frame.to_parquet(tmp_path / "one.parquet")
    frame[::-1].to_parquet(tmp_path / "reordered.parquet")
    frame.assign(in_stock=True).to_parquet(tmp_path / "restocked.parquet")
    one, reordered, restocked = (
        columns_of(tmp_path / f"{name}.parquet") for name in ("one", "reordered", "restocked")
    )
    assert one.column_names == ["item_id", "maker.name", "in_stock", "price", "tags", "added"]
    wanted = ("in_stock:true", "price:..10", "tags:y", "added:..2024-03-01")
    assert ItemFilters(one, IDS).matching(wanted).tolist() == [True, False, False, False, False]
    assert digest_of(one) == digest_of(reordered) != digest_of(restocked)


def test_of_a_catalogue_that_is_the_log_only_named_columns_are_kept(tmp_path):
    (log := tmp_path / "orders.csv").write_text(
        "user_id,item_id,timestamp,Phone,Billing Name,Aisle\nu,a,2024-03-01,555 0100,Ann Lee,tea\n"
    )
    project = load_project(
        overrides=[f"data.events={log}", f"data.items={log}", "recommend.filters=aisle:tea"]
    )
    assert read_item_columns(project).column_names == ["item_id", "Aisle"]


def test_nor_are_others_of_a_copy_of_the_log(tmp_path):
    (log := tmp_path / "orders.csv").write_text(
        "customer_id,sku,name,Phone\nu,a,Tea,555 0100\nv,a,Tea,555 0101\n"
    )
    assert columns_of(log).column_names == ["sku", "name"]
