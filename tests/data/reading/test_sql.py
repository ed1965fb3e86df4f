"""`data.where`, and SQL in place of a column."""

import pytest

from rec_pipeline.errors import InputError
from tests.data.logs import NINE, SECONDS, read, write

LOG = """\
InvoiceNo;StockCode;Quantity;Limit;InvoiceDate;Unit Price;CustomerID;Country
1;007;10;9;3/13/2024 9:00;0,42;17850.0;France
2;POST;2;3;3/14/2024 9:00;0;17850.0;France
C3;22423;1;1;12/1/2024 9:00;5;guest;
"""


@pytest.mark.parametrize(
    ("where", "items"),
    [
        ("StockCode NOT IN ('POST', 'DOT') AND country = 'France' -- no postage", "007"),
        ("InvoiceNo NOT LIKE 'C%'", "007 POST"),
        ("Quantity > 2", "007"),
        ('Quantity > "Limit"', "007"),
        ('"Unit Price" <> 0', "007 22423"),
        ('Quantity * "Unit Price" BETWEEN 4 AND 4.5', "007"),
        ("coalesce(Quantity, 0) >= 2 AND Quantity LIKE '1%'", "007"),
        ("StockCode <> 22423", "007 POST"),
        ("StockCode = '007'", "007"),
        ("Country IS NULL", "22423"),
        ("InvoiceDate >= '2024-03-14'", "POST 22423"),
        ("month(InvoiceDate) = 12 OR InvoiceDate::DATE = DATE '2024-03-13'", "007 22423"),
        ("len([c FOR c IN string_split(StockCode, '') IF c = '0']) = 2", "007"),
    ],
)
def test_other_rows_are_filtered(tmp_path, where, items):
    result = read(tmp_path, LOG, where=where)
    assert (result.items, result.summary.filtered, result.rejects) == (
        items.split(),
        3 - len(items.split()),
        [],
    )


def test_typed_columns_and_folders(tmp_path):
    columns = {"user_id": [17850.0, 2.0], "item_id": [1, 2], "ts": [SECONDS] * 2}
    result = read(
        tmp_path / "shop=fr", columns, where="shop = 'fr' AND item_id < 2", item_column="item_id + 10"
    )
    assert result.events == [("17850", "11", NINE)]


def test_expressions_for_the_columns(tmp_path):
    result = read(
        tmp_path,
        LOG,
        user_column=r"regexp_replace(CustomerID, '\.0$', '')",
        item_column="[StockCode, lower(Country)]",
        timestamp_column="InvoiceDate + INTERVAL 1 HOUR",
        type_column="CASE WHEN InvoiceNo LIKE 'C%' THEN 'return' ELSE 'sale' END",
        value_column='Quantity * "Unit Price"',
        event_types="sale",
    )
    assert result.pairs == [("17850", item) for item in ("007", "france", "POST", "france")]
    assert result.times[0] == NINE.replace(hour=10)
    assert result.values == pytest.approx([4.2, 4.2, 0, 0])


def test_a_row_on_which_the_sql_fails_is_rejected_unless_it_is_filtered(tmp_path):
    result = read(tmp_path, LOG, user_column="CAST(CustomerID AS BIGINT)")
    assert result.pairs == [("17850", "007"), ("17850", "POST")]
    assert result.rejects == [(4, "the SQL of data.source.user_column fails")]
    assert result.summary.bad_rows[0].text == "guest"
    assert "Could not convert string 'guest'" in result.warnings
    assert not read(tmp_path, LOG, user_column="CustomerID::BIGINT", where="CustomerID <> 'guest'").rejects
    assert read(tmp_path, LOG, where="InvoiceNo::INT > 1").rejects == [(4, "the SQL of data.where fails")]


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("Quantity >", "data.where is not an SQL expression"),
        ("Contry = 'France'", r"no column 'Contry' \(data.where\). Its columns are"),
        ("lowercase(Country) = 'france'", "data.where cannot be applied .* lowercase"),
        ("Country", "Write a condition"),
        ("count(*) > 1", "data.where cannot be applied"),
        ("InvoiceDate > current_date - 30", "data.lookback_days"),
        ("random() < 0.5", "same result"),
    ],
)
def test_bad_sql_is_refused_with_the_cause(tmp_path, where, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, LOG, where=where)


@pytest.mark.parametrize("setting", ["where", "item_column"])
@pytest.mark.parametrize(
    "sql",
    ["StockCode IN (FROM '{0}')", "true); COPY (SELECT 1) TO '{0}'; SELECT (true", "1) FROM read_text('{0}'"],
)
def test_sql_reaches_no_file(tmp_path, setting, sql):
    other = write(tmp_path / "other.csv", "id\n007\n")
    with pytest.raises(InputError, match=r"cannot query tables or files|not an SQL expression"):
        read(tmp_path, LOG, **{setting: sql.format(other)})
    assert (tmp_path / "other.csv").read_text() == "id\n007\n"
