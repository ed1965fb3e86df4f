"""JSON Lines and Parquet, which have nested fields and types of their own."""

import json
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from rec_pipeline.data.reading.columns import SchemaError
from rec_pipeline.errors import InputError
from tests.data.logs import NINE, SECONDS, read


def as_json(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_parquet(records):
    table = pa.Table.from_pylist(records)
    return dict(zip(table.column_names, table.columns, strict=True))


both_formats = pytest.mark.parametrize("written", [as_json, as_parquet])


@both_formats
def test_nested_fields_are_found_or_named_by_path(tmp_path, written):
    record = {"user": {"id": "u1"}, "at": {"a/b": SECONDS}, "properties": {"product_id": "tea", "x": "mug"}}
    assert read(tmp_path, written([record]), timestamp_column="at.a/b").events == [("u1", "tea", NINE)]
    assert read(tmp_path, written([record]), order="file", item_column="properties.x").items == ["mug"]


@both_formats
def test_a_basket_is_an_event_for_each_item(tmp_path, written):
    baskets = [[{"item_id": "tea"}, {"item_id": "mug"}], [], None, [{"item_id": "pot"}]]
    records = [{"user_id": f"u{n}", "ts": SECONDS, "items": items} for n, items in enumerate(baskets)]
    result = read(tmp_path, written(records))
    assert result.pairs == [("u0", "tea"), ("u0", "mug"), ("u3", "pot")]
    assert result.rejects == [(2, "no id in items.item_id"), (3, "no id in items.item_id")]
    assert read(tmp_path, written([{"user": "u", "ts": SECONDS, "item_ids": [1, 2]}])).items == ["1", "2"]


@both_formats
def test_a_list_of_users_is_refused(tmp_path, written):
    with pytest.raises(SchemaError, match="holds lists"):
        read(tmp_path, written([{"user_id": ["a", "b"], "item_id": "tea", "ts": SECONDS}]))


def test_json_ids_keep_their_digits_whatever_their_type(tmp_path):
    ids = ['"007"', "7", "7.0", '"7.0"', "9007199254740993", "123456789012345678901234567890", '" a\\u00e9"']
    content = "".join(f'{{"user_id": 1, "item_id": {id}, "ts": {SECONDS}}}\n' for id in ids)
    expected = ["007", "7", "7", "7.0", "9007199254740993", "123456789012345678901234567890", " aé"]
    assert read(tmp_path, content).items == expected


def test_bad_json_lines_are_rejected_one_by_one(tmp_path):
    good = f'{{"user_id": "u1", "item_id": "tea", "ts": {SECONDS}}}'
    lines = [good, "", good[:-5], "[1, 2]", good.replace('"tea"', "null"), good.replace('"tea"', "{}"), good]
    result = read(tmp_path, "\n".join([*lines, good.replace('"tea"', "NaN"), good]))
    assert result.items == ["tea"] * 3
    assert result.rejects == [
        (3, "not a JSON object"),
        (4, "not a JSON object"),
        *((line, "no id in item_id") for line in (5, 6, 8)),
    ]


def test_a_named_json_field_may_first_appear_late(tmp_path):
    records = [{"user": "u", "ts": SECONDS, "event": "open"}] * 6000
    content = as_json([*records, {"user": "u", "ts": SECONDS, "event": "buy", "sku": "tea"}])
    assert read(tmp_path, content, item_column="sku", event_types="buy").items == ["tea"]
    with pytest.raises(SchemaError, match="no column 'skew'"):
        read(tmp_path, content, item_column="skew")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_refused_with_the_remedy(tmp_path, indent):
    with pytest.raises(InputError, match="not JSON Lines"):
        read(tmp_path, json.dumps([{"user_id": "u", "item_id": "i", "ts": SECONDS}] * 2, indent=indent))


def test_nesting_has_a_limit_that_width_and_text_do_not_reach(tmp_path):
    start = f'{{"user_id": "u", "item_id": "i", "ts": {SECONDS}, "x": '
    harmless = f'{start}"{"[" * 200}"}}\n{start}{json.dumps([[]] * 200)}}}\n'
    assert len(read(tmp_path, harmless).events) == 2
    with pytest.raises(InputError, match="line 3: nesting deeper"):
        read(tmp_path, f"{harmless}{start}{'[' * 100_000}{']' * 100_000}}}\n")


ID = uuid.UUID("12345678-1234-5678-1234-567812345678")


@pytest.mark.parametrize(
    ("column", "items"),
    [
        (pa.array([2**63 + 1, None], pa.uint64()), ["9223372036854775809"]),
        (pa.array([7.0, float("nan"), 1e15, 1.5, 2.0**53]), ["7", "1000000000000000", "1.5"]),
        (pa.array([7.0, 2.0**24], pa.float32()), ["7"]),
        (pa.array([Decimal(100), Decimal(0), None], pa.decimal128(38, 9)), ["100", "0"]),
        (pa.array(["007", " ", "007"]).dictionary_encode(), ["007", "007"]),
        (pa.array(["NA", "x" * 3000], pa.large_string()), ["NA"]),
        (pa.array([b"tea", b"\xff\x00", None]), ["tea", "ff00"]),
        (pa.array([ID.bytes, None], pa.uuid()), [str(ID)]),
        (pa.nulls(1), []),
    ],
)
def test_parquet_ids_become_text_or_are_rejected(tmp_path, column, items):
    rows = len(column)
    result = read(tmp_path, {"user_id": [1] * rows, "item_id": column, "timestamp": [SECONDS] * rows})
    assert result.items == items
    assert len(result.rejects) == rows - len(items)
