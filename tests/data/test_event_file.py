import pytest

from rec_pipeline.data.reading.columns import SchemaError
from rec_pipeline.errors import InputError
from tests.data.logs import HEADER, NINE, SECONDS, read

T = SECONDS


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,timestamp",
        "CustomerID,StockCode,InvoiceDate",
        "reviewerID,asin,unixReviewTime",
        "customer_id,article_id,t_dat",
        "Kunden-Nr.,Artikelnummer,Datum",
        "User,SKU,Timestamp (UTC)",
        "session_id,product,created_at",
    ],
)
def test_the_names_that_people_use(tmp_path, header):
    assert read(tmp_path, f"{header}\nu,i,{T}\n").events == [("u", "i", NINE)]


def test_the_surer_name_wins(tmp_path):
    result = read(tmp_path, f"date,session_id,asin,item_id,user_id,timestamp\n2020-01-01,s,a,i,u,{T}\n")
    assert (result.events, result.warnings) == ([("u", "i", NINE)], "")
    assert "not from 'customer_id'" in read(tmp_path, f"customer_id,{HEADER}c,u,i,{T}\n").warnings


def test_equal_candidates_need_the_setting(tmp_path):
    content = f"customer_id,visitor_id,item_id,timestamp\nc,v,i,{T}\n"
    with pytest.raises(SchemaError, match=r"'customer_id' or 'visitor_id'\. Set data\.source\.user_column"):
        read(tmp_path, content)
    assert read(tmp_path, content, user_column="Visitor ID").pairs == [("v", "i")]
    with pytest.raises(SchemaError, match=r"data\.source\.names"):
        read(tmp_path, f"user_id,{HEADER}a,b,i,{T}\n")


def test_a_duration_called_time_does_not_pass_for_the_time(tmp_path):
    with pytest.raises(SchemaError, match="'time', which holds small numbers, or 'date'"):
        read(tmp_path, "user,item,date,time\nu,i,2024-03-13,35\n")


def test_a_user_column_that_is_filled_only_after_login(tmp_path):
    header = f"user_pseudo_id,{HEADER}"
    with pytest.raises(SchemaError, match="often empty"):
        read(tmp_path, f"{header}p1,u1,i,{T}\np2,,i,{T}\n")
    assert read(tmp_path, f"{header}p2,,i,{T}\n").pairs == [("p2", "i")]


def test_a_log_without_times_is_read_only_on_request(tmp_path):
    content = "user_id,item_id\nu,b\nu,a\n"
    with pytest.raises(InputError, match=r"data\.source\.order=file"):
        read(tmp_path, content)
    result = read(tmp_path, content, order="file")
    assert [(item, time.timestamp()) for _, item, time in result.events] == [("b", 0), ("a", 0)]


def test_ids_that_a_spreadsheet_rounded_are_kept_with_a_warning(tmp_path):
    result = read(tmp_path, f"user;isbn;ts\nu;9,78292E+12;{T}\nu;1e3;{T}\nu;3.5E+11;{T}\n")
    assert result.items == ["9,78292E+12", "1e3", "3.5E+11"]
    assert "2 of the ids (such as '9,78292E+12')" in result.warnings


@pytest.mark.parametrize(
    ("ids", "warning"), [(["caf\u00e9", "cafe\u0301"], "accent"), (["7", "7.0"], "floats")]
)
def test_ids_that_look_alike_stay_apart_with_a_warning(tmp_path, ids, warning):
    result = read(tmp_path, HEADER + "".join(f"u,{item},{T}\n" for item in ids))
    assert result.items == ids
    assert warning in result.warnings


def test_null_is_an_id_until_the_user_says_otherwise(tmp_path):
    content = f"{HEADER}null,i,{T}\nu,i,{T}\n"
    assert "missing_ids" in read(tmp_path, content).warnings
    result = read(tmp_path, content, missing_ids="null")
    assert (result.pairs, result.rejects, result.warnings) == ([(None, "i"), ("u", "i")], [], "")


def test_rows_of_other_types_are_filtered_and_not_rejected(tmp_path):
    content = f"event,{HEADER}View,u,a,{T}\nlogin,u,,{T}\nbuy,u,b,{T}\nbuy,u,,{T}\n,u,c,{T}\n"
    result = read(tmp_path, content, event_types=["view", "BUY"])
    assert (result.items, result.summary.filtered, len(result.rejects)) == (["a", "b"], 2, 0)
    assert result.summary.types == {"view": 1, "login": 1, "buy": 2, "": 1}


def test_the_rating_filter(tmp_path):
    rows = zip("abcde", ["3,5", "3", "", "good", "5"], strict=True)
    content = "user;item;rating;ts\n" + "".join(f"u;{item};{rating};{T}\n" for item, rating in rows)
    result = read(tmp_path, content, min_rating=3.5)
    assert (result.items, result.summary.filtered) == (["a", "e"], 2)
    assert result.rejects == [(5, "the value in column rating is no number")]
    assert read(tmp_path, f"1::2::5::{T}\n1::3::3::{T}\n", min_rating=4).items == ["2"]
    with pytest.raises(SchemaError, match=r"data\.source\.rating_column"):
        read(tmp_path, f"{HEADER}u,i,{T}\n", min_rating=4)


def test_hive_folders_supply_columns_that_the_file_lacks(tmp_path):
    folder = tmp_path / "dt=2024-03-13" / "event_type=click" / "item_id=other"
    result = read(folder, "user_id,item_id\nu,i\n", event_types="click")
    assert result.events == [("u", "i", NINE.replace(hour=0))]
    assert "the folder's dt" in result.warnings
    assert read(folder, f"{HEADER}u,i,{T}\n").times == [NINE]
    assert read(folder, f"{HEADER}u,i,{T}\n", event_types="buy").summary.filtered == 1
