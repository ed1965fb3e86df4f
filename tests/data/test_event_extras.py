import json

import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.loading import load_project
from rec_pipeline.data.event_file import EventFile
from rec_pipeline.data.events import SchemaError, ingest
from rec_pipeline.storage.store import Store
from tests.data.logs import SECONDS, read, write


def log(header, *rows):
    lines = (f"ann,i{number},{SECONDS},{row}\n" for number, row in enumerate(rows))
    return f"user_id,item_id,timestamp,{header}\n" + "".join(lines)


def extras(folder, content, **source):
    (batch,) = EventFile(
        write(folder / "log", content), DataSettings(source=source, keep_returns=True)
    ).read()
    assert not len(batch.rejects)
    return batch.events.drop_columns(["user_id", "item_id", "time"]).to_pydict()


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("InvoiceNo,Quantity,UnitPrice", "536365,6,2.55", ("Quantity", "UnitPrice", "InvoiceNo")),
        ("AMOUNT,ASSET,SALES_PRICE", "2,24,30", ("AMOUNT", "SALES_PRICE", None)),
        ("amount,price", "19.98,9.99", (None, "price", None)),
        ("amount,basket_id", "2,b", (None, "amount", "basket_id")),
        ("qty,value,transaction_id,order_id", "1,2,t,o", ("qty", "value", "order_id")),
        ("units,sessionId,order", "1,s,2", ("units", None, None)),
    ],
)
def test_the_columns_are_detected(tmp_path, header, row, expected):
    detected = read(tmp_path, log(header, row)).summary.detected
    found = [detected.get(f"{role}_column", [None])[0] for role in ("quantity", "value", "order")]
    assert tuple(found) == expected


def test_what_cannot_be_read_is_missing_and_rejects_no_row(tmp_path):
    rows = [' View ,-2,"2,5",A1', ",,, ", "BUY,many,1e999,null", "buy,1,1e39,A1", "buy,1,0,A2"]
    found = extras(tmp_path, log("event_type,quantity,price,order_id", *rows))
    first, blank, null, again, other = found.pop("orders")
    assert blank is null is None and first == again != other and first and other
    assert found == {
        "types": ["view", None, "buy", "buy", "buy"],
        "quantities": [-2, None, None, 1, 1],
        "values": [2.5, None, None, None, 0],
    }


def test_parquet_gives_what_text_gives(tmp_path):
    columns = {"user_id": ["ann"] * 2, "item_id": ["i0", "i1"], "timestamp": [SECONDS] * 2}
    columns |= {"qty": [None, None], "price": [2.55, float("nan")], "order_id": [7.0, None]}
    assert extras(tmp_path, columns) == extras(tmp_path, log("qty,price,order_id", ",2.55,7", ",,"))


def test_settings_name_a_column_or_turn_it_off(tmp_path):
    overrides = ["data.source.value_column=false", "data.source.quantity_column=N"]
    source = load_project(overrides=overrides).data.source.model_dump(exclude_unset=True)
    assert extras(tmp_path, log("n,qty,price", "3,4,5"), **source) == {"quantities": [3]}


def test_a_named_column_must_be_in_some_file(tmp_path):
    write(tmp_path / "log/1.csv", log("other", "3"))
    store, data = (
        Store(f"{tmp_path}/store"),
        DataSettings(events=f"{tmp_path}/log", source={"value_column": "paid"}),
    )
    with pytest.raises(SchemaError, match=r"'paid' \(data.source.value_column\)"):
        ingest(store, data)
    write(tmp_path / "log/2.csv", log("paid", "3"))
    assert ingest(store, data).summary.detected["value_column"] == ["paid"]


@pytest.mark.parametrize(
    "source", [{"user_column": "order_id"}, {"order_column": "item_id"}, {"order_column": "copy"}]
)
def test_the_user_or_the_item_is_no_order(tmp_path, source):
    assert extras(tmp_path, log("order_id,copy", "1,ann", "2,ann"), **source) == {}


def test_each_item_of_a_basket_has_its_own_price(tmp_path):
    baskets = [[{"item_id": "a", "price": 1}, {"item_id": "b"}], [{"item_id": "c", "price": 3}]]
    rows = [
        {"user_id": "ann", "timestamp": SECONDS, "order_id": number, "value": 9, "items": items}
        for number, items in enumerate(baskets)
    ]
    found = extras(tmp_path, "\n".join(map(json.dumps, rows)))
    assert found["values"] == [1, None, 3]
    assert found["orders"][0] == found["orders"][1] != found["orders"][2]


def test_a_list_of_another_length_than_the_items_is_missing(tmp_path):
    columns = {"user_id": ["ann"] * 3, "timestamp": [SECONDS] * 3}
    columns |= {"item_id": [["a", "b"], ["c"], ["d", "e"]], "price": [[1], None, [4, 5]]}
    assert extras(tmp_path, columns) == {"values": [None, None, None, 4, 5]}
