import json

import numpy as np
import pandas as pd
import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.features import FeatureSettings
from rec_pipeline.errors import InputError
from rec_pipeline.tasks.recommend.features.attributes import read_attributes
from rec_pipeline.tasks.recommend.features.scaling import standardize, whiten
from tests.data.logs import write

ROWS = [
    {
        "id": "b",
        "name": "Tea &amp;\n  cake",
        "brand": "Acme",
        "tags": ["x", "y"],
        "price": 2.5,
        "vector": [1.0, -2.0],
    },
    {"id": "a", "name": None, "brand": None, "tags": [], "price": None, "vector": None},
    {"id": "c", "name": "Pot", "brand": "", "tags": ["y"], "price": 30, "vector": [0.5, 0.0]},
]
CSV = """\
id,name,brand,tags,price,vector
b,"Tea &amp;
  cake",Acme,x| y,"2,5","[1.0, -2.0]"
a,,,,N/A,
c,Pot,,y,30,0.5 0
"""
ALL = FeatureSettings(text="name,brand", categories="tags", numbers="price", vectors="vector")


def read(path, settings=ALL, **more):
    return read_attributes(DataSettings(items=str(path), **more), settings)


def test_every_format_gives_the_same_attributes(tmp_path):
    pd.DataFrame(ROWS).to_parquet(tmp_path / "items.parquet")
    texts = {"items.csv": CSV, "items.jsonl": "\n".join(map(json.dumps, ROWS))}
    found = [
        read(tmp_path / "items.parquet"),
        *(read(write(tmp_path / name, text)) for name, text in texts.items()),
    ]
    assert len({one.digest for one in found}) == 1
    assert found[1].ids.to_pylist() == ["a", "b", "c"]
    assert found[1].texts == ["", "name: Tea & cake\nbrand: Acme", "name: Pot"]
    none, both, one = found[1].categories
    assert not none and len(both) == 2 and set(one) < set(both)
    np.testing.assert_array_equal(found[1].numbers[0], [np.nan, 2.5, 30])
    np.testing.assert_array_equal(found[1].vectors[0], [[np.nan, np.nan], [1, -2], [0.5, 0]])


@pytest.mark.parametrize(
    "content",
    [
        'id,tags\n1,"[\'x\', \'y, z\']"\n2,"[""x""]"\n3,[]\n',
        '{"id": 1, "tags": ["x", "y, z"]}\n{"id": 2, "tags": "x"}\n{"id": 3, "tags": null}\n',
    ],
)
def test_lists_may_be_spelt_out_or_mixed_with_single_values(tmp_path, content):
    plain = write(tmp_path / "plain.csv", 'id,tags\n1,"x|y, z"\n2,x\n3,\n')
    found, expected = (
        read(path, FeatureSettings(categories="tags")) for path in (write(tmp_path / "items", content), plain)
    )
    assert found.categories == expected.categories and list(map(len, found.categories)) == [2, 1, 0]


def test_words_count_as_categories_whatever_their_case(tmp_path):
    path = write(tmp_path / "items.csv", 'id,title\n1,"OPI polish, red"\n2,Red opi\n3,\n')
    three, two, none = read(path, FeatureSettings(words=True)).categories
    assert (len(three), len(two), none) == (3, 2, []) and set(two) < set(three)


def test_a_catalogue_needs_no_title(tmp_path):
    found = read(write(tmp_path / "items.csv", "item_id,price\n1,2\n"), FeatureSettings(numbers="price"))
    assert (found.texts, found.numbers[0].tolist()) == ([""], [2])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("price", "cost", r"no column 'price' \(features.numbers\)"),
        (",30,", ",thirty,", "line 5.*price: not a number"),
        (",30,", ',"1,299",', "thousands or decimals"),
        ("0.5 0", "0.5 nan", "vector: not a vector"),
        ("0.5 0", "0.5 0 1", "have 2 numbers, but that of the item 'c' has 3"),
    ],
)
def test_a_bad_value_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / "items.csv", CSV.replace(old, new)))


def test_whitening_evens_out_the_variance_and_barely_moves_with_the_catalogue():
    random = np.random.default_rng(0)
    vectors = (
        7 + random.normal(size=(2000, 6)) * [4, 4, 3, 3, 2, 2] @ np.linalg.qr(random.normal(size=(6, 6)))[0]
    )
    vectors[0] = np.nan
    whitened = whiten(vectors).astype(float)
    assert not whitened[0].any()
    np.testing.assert_allclose(np.cov(whitened[1:].T), np.eye(6) / 6, atol=0.015)
    np.testing.assert_allclose(whiten(vectors[:1950]), whitened[:1950], atol=0.03)
    assert not whiten(np.ones((5, 3))).any()


def test_numbers_are_tamed_and_a_missing_one_is_marked():
    scaled = standardize(np.array([np.nan, 1e300, *[-1.0, 1.0] * 50]))
    assert scaled[:2].tolist() == [[0, 0], [5, 1]] and scaled[2, 0] < scaled[3, 0]
