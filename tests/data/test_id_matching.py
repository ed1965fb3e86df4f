import json

import pytest

from rec_pipeline.cli.inspection import inspect_source
from rec_pipeline.config.data import DataSettings
from rec_pipeline.errors import InputError
from tests.data.logs import SECONDS, write


def table(**columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)])


def inspect(folder, log, catalogue, /, **settings):
    log = table(user_id=["ann", "ann", "bob", "cy"], timestamp=[SECONDS] * 4, **log)
    catalogue = catalogue if isinstance(catalogue, str) else table(**catalogue, title="ABCD")
    return inspect_source(
        DataSettings(events=write(folder / "log", log), items=write(folder / "items", catalogue), **settings)
    )


SKUS, OTHERS = ["tea", "cup", "pot", "mug"], ["w", "x", "y", "z"]


@pytest.mark.parametrize(
    ("log", "catalogue", "pair"),
    [
        ({"article_id": SKUS}, {"product_code": OTHERS, "article_id": SKUS}, ("article_id", "article_id")),
        ({"item_id": SKUS}, {"id": [1, 2, 3, 4], "handle": SKUS}, ("item_id", "handle")),
        ({"sku": [1, 2, 3, 4]}, {"id": [1, 2, 3, 4], "sku": [4, 3, 2, 1]}, ("sku", "sku")),
        ({"item": [2, 3, 4, 5]}, {"id": [1, 2, 3, 4], "sku": [5, 4, 3, 2]}, ("item", "sku")),
        ({"item": [0, 1, 2, 3]}, {"": [0, 1, 2, 3], "sku": [3, 7, 8, 9]}, ("item", "sku")),
        ({"product_id": OTHERS, "sku": SKUS}, {"sku": SKUS}, ("sku", "sku")),
        ({"product_id": OTHERS, "sku": SKUS}, {"sku": SKUS, "id": OTHERS}, ("product_id", "id")),
        ({"product_id": OTHERS, "article_id": SKUS}, {"id": SKUS}, ("article_id", "id")),
        ({"ref": SKUS}, {"code": SKUS}, ("ref", "code")),
        ({"asin": [*SKUS[:3], "x"], "parent_asin": SKUS}, {"parent_asin": SKUS}, ("parent_asin",) * 2),
    ],
)
def test_the_id_columns_are_the_pair_that_match(tmp_path, log, catalogue, pair):
    found = inspect(tmp_path, log, catalogue)
    assert (*found.summary.detected["item_column"], found.catalogue.detected["item_column"]) == pair
    assert found.titled_items == len({*log[pair[0]]} & {*catalogue[pair[1]]})


def test_small_numbers_match_by_chance(tmp_path):
    log = {"item_id": [71, 72, 73, 74], "id": [1, 2, 3, 4], "rating": [1, 2, 3, 4]}
    found = inspect(tmp_path, log, {"id": [1, 2, 3, 4]})
    assert found.item_ids == ["71", "72", "73", "74"]
    assert "ids such as '1', and they '71'" in found.warnings[-1]


def test_a_setting_decides(tmp_path):
    log, catalogue = {"product_id": OTHERS, "sku": SKUS}, {"sku": SKUS, "id": OTHERS}
    assert inspect(tmp_path, log, catalogue, source={"item_column": "sku"}).titled_items == 4
    steered = inspect(tmp_path, log, catalogue, catalogue={"item_column": "sku"})
    assert steered.item_ids == sorted(SKUS)
    assert "read from 'sku'" in steered.warnings[-1]


def test_columns_that_match_equally_well_are_refused(tmp_path):
    with pytest.raises(
        InputError, match=r"'product_id' or 'article_id'|'article_id' or 'product_id'"
    ) as error:
        inspect(tmp_path, {"item": SKUS}, {"product_id": SKUS, "article_id": SKUS[::-1]})
    assert "data.catalogue.item_column" in str(error.value)
    with pytest.raises(InputError, match=r"'shown' or 'taken'.*data\.source\.item_column"):
        inspect(tmp_path, {"shown": SKUS, "taken": SKUS[::-1]}, {"id": SKUS})
    assert inspect(tmp_path, {"item": SKUS}, {"product_id": SKUS, "article_id": SKUS}).titled_items == 4


def test_a_nested_field_named_like_an_id_is_passed_over(tmp_path):
    lines = (
        json.dumps({"title": "T", "details": {"UPC": n}, "parent_asin": one}) for n, one in enumerate(SKUS)
    )
    assert inspect(tmp_path, {"parent_asin": SKUS}, "\n".join(lines)).titled_items == 4


def test_a_shops_export_of_products_with_variants_and_pictures(tmp_path):
    rows = [
        "green,Green tea,tea,1.jpg",
        "green,,,2.jpg",
        "ware,Teaware,cup,3.jpg",
        "ware,,pot,",
        "ware,,,4.jpg",
    ]
    found = inspect(
        tmp_path, {"Lineitem sku": SKUS}, "\n".join(["Handle,Title,Variant SKU,Image Src", *rows])
    )
    assert found.catalogue.titles.to_pydict() == {"item_id": SKUS[:3], "title": ["Green tea", "Teaware", ""]}
    assert not found.warnings
