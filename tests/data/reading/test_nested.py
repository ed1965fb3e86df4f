"""JSON Lines and Parquet, which have nested fields and types of their own."""

import json
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from rec_pipeline.data.reading import text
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
    assert (result.rejects, result.summary.left_out) == ([], {"no_item": 2})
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


RECORDS = [
    {"user_id": f"u{n}", "items": [{"item_id": 'a "],\n{'}, {"item_id": n}], "ts": SECONDS} for n in range(9)
]
PAIRS = [(f"u{n}", str(n)) for n in range(9)]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2).replace("\n", "\r\n").encode("utf-16"),
        "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]\n",
        "\n".join(json.dumps(record, indent=1) for record in RECORDS),
        "// Orders\n```json\n" + json.dumps(RECORDS, indent=1).replace("\n", "\r") + "\n```\n",
    ],
    ids=["one line", "indented", "a line each", "as jq prints", "pasted"],
)
def test_a_json_array_is_read_in_pieces(tmp_path, monkeypatch, content):
    monkeypatch.setattr(text, "FIRST_BLOCK", 200)
    monkeypatch.setattr(text, "BLOCK", 30)
    monkeypatch.setattr(text, "MAX_LINE", 400)
    result = read(tmp_path, content)
    assert result.pairs == PAIRS
    assert result.rejects == [
        (n + (2 if content[:3] == "[\n{" else 1), "the id in items.item_id holds a line break")
        for n in range(9)
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(RECORDS)[:-1], "number 10 is not valid, or the file is cut short"),
        (json.dumps(RECORDS, indent=1).replace('"u4"', "u4"), "number 5 is not valid"),
        ('[{"a": 1}, {"a": ' + "[" * 100_000, "nesting deeper"),
    ],
    ids=["cut short", "broken", "deep"],
)
def test_a_bad_json_array_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


@both_formats
def test_each_event_of_a_list_has_its_own_time_and_type(tmp_path, written):
    events = [{"aid": aid, "ts": SECONDS + n, "type": "buy" if n else "view"} for n, aid in enumerate("aba")]
    content = written([{"session": 1, "timestamp": SECONDS + 99, "events": events}])
    assert [(time - NINE).seconds for time in read(tmp_path, content).times] == [0, 1, 2]
    assert read(tmp_path, content, event_types="buy").pairs == [("1", "b"), ("1", "a")]
    assert read(tmp_path, content, where="events.aid <> 'b'").items == ["a", "a"]


def test_cells_of_json_are_unfolded(tmp_path):
    rows = ['{"product_id": "tea"}\t', '{}\t[{"product_id": "mug", "price": 2}, {"product_id": 7}]', "{}\t[]"]
    content = "user_id\tts\tevent\tproperties\tlines\n" + "".join(f"u\t{SECONDS}\te\t{row}\n" for row in rows)
    result = read(tmp_path, content)
    assert (result.items, result.values) == (["tea", "mug", "7"], [None, 2, None])
    assert read(tmp_path, content, item_column="lines.product_id", where="lines.price > 1").items == ["mug"]
    with pytest.raises(SchemaError, match=r"holds JSON objects.* lines\.id"):
        read(tmp_path, content, item_column="lines")


@pytest.mark.parametrize(("count", "more"), [(2, {}), (2000, {"next": ["page", 2]})])
def test_an_object_around_the_records(tmp_path, count, more):
    orders = [{"user_id": n + 1, "lines": [{"sku": "tea"}], "ts": SECONDS} for n in range(count)]
    content = json.dumps({"orders": orders} | more, indent=1)
    assert read(tmp_path, content).pairs == [(str(n + 1), "tea") for n in range(count)]
    for broken in (content[:-1], content * 2) if more else ():
        with pytest.raises(InputError, match="number 2,001 is not valid"):
            read(tmp_path, broken)


@both_formats
@pytest.mark.parametrize("views", [1, 5000])
def test_an_item_in_a_field_for_views_and_in_a_list_for_orders(tmp_path, written, views):
    view = {"user_id": "u", "ts": SECONDS, "type": "view", "properties": {"product_id": "tea", "price": 1}}
    lines = [{"product_id": "mug", "sku": "M", "price": 2}, {"product_id": "pot", "sku": "P", "price": 3}]
    page, order = view | {"properties": {}}, view | {"properties": {"products": lines}}
    content = written([page, *[view] * views, order])
    result = read(tmp_path, content)
    assert (result.items, result.summary.left_out) == (["tea"] * views + ["mug", "pot"], {"no_item": 1})
    assert result.values[-3:] == [1, 2, 3]
    (pinned,) = result.summary.detected["item_column"]
    assert read(tmp_path, content, item_column=pinned).events == result.events
    assert read(tmp_path, written([view]), item_column=pinned).items == ["tea"]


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
