"""Columns that only their content tells apart. The rows are synthetic, in the shapes of real exports."""

import pytest

from rec_pipeline.data.reading import text
from rec_pipeline.data.reading.columns import SchemaError
from tests.data.logs import SECONDS, read

ROWS = range(12)
CONTENTS = {
    "user": [f"u{n // 3}" for n in ROWS],
    "some": [f"u{n // 3}" if n < 6 else "" for n in ROWS],
    "zeros": [n // 2 + 7 if n < 4 else 0 for n in ROWS],
    "email": [f"u{n // 3}@example.com" for n in ROWS],
    "visit": [f"s{n // 2}" for n in ROWS],
    "item": [100 + n % 5 for n in ROWS],
    "views": [100 + n % 5 if n % 2 else "" for n in ROWS],
    "baskets": ["" if n % 2 else f"101|{102 + n % 3}" for n in ROWS],
    "title": [f"Tea number {n % 5}" for n in ROWS],
    "key": [n + 1 for n in ROWS],
    "line": [n % 3 + 1 for n in ROWS],
    "one": ["shop"] * len(ROWS),
    "two": ["web", "ios"] * 6,
    "flag": ["true", "false"] * 6,
    "none": [""] * len(ROWS),
    "time": [f"2024-03-13 09:{n:02}:00" for n in ROWS],
    "later": [f"2024-03-{14 + n} 10:00:00" for n in ROWS],
    "rarely": [f"2024-03-13 09:{n:02}:00" if n % 3 else "" for n in ROWS],
    "joined": [f"2020-01-{13 + n // 3} 08:00:00" for n in ROWS],
    "day": [f"3/{13 + n}/2024" for n in ROWS],
    "weekday": ["Monday", "Friday"] * 6,
    "serial": [45364 + n / 4 for n in ROWS],
    "epoch": [SECONDS + n for n in ROWS],
}


def log(columns):
    """`columns` is `name=content, ...`."""
    names, contents = zip(*(column.split("=") for column in columns.split(", ")), strict=True)
    rows = zip(*(CONTENTS[content] for content in contents), strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in (names, *rows))


def chosen(folder, columns, role, **settings):
    return read(folder, log(columns), **settings).summary.detected.get(f"{role}_column", [None])[0]


@pytest.mark.parametrize(
    ("columns", "user"),
    [
        ("Name=visit, Email=email, Vendor Email=one", "Email"),
        ("buyer-name=title, buyer-email=email", "buyer-email"),
        ("session_id_hash=visit, tab_id=two", "session_id_hash"),
        ("Contact=email, store_id=two", "Contact"),
        ("household_key=user, BASKET_ID=visit, STORE_ID=two", "household_key"),
        ("user_id=none, amplitude_id=user, event_id=key", "amplitude_id"),
        ("user_id=none, first_userid=user, second_userid=user", "first_userid"),
        ("account_id=one, visitor_id=user", "visitor_id"),
        ("client_id=one, device_id=user", "device_id"),
        ("customer_id=visit, customer_unique_id=user", "customer_unique_id"),
        ("session_id=visit, billing_email=email", "billing_email"),
        ("session_id=visit, login_email=some", "session_id"),
        ("session_id=visit, has_email=flag", "session_id"),
        ("CustomerID=some, InvoiceNo=visit, seller_user_id=user", "CustomerID"),
    ],
)
def test_the_user(tmp_path, columns, user):
    assert chosen(tmp_path, f"{columns}, sku=item, ts=time", "user") == user


@pytest.mark.parametrize(
    ("columns", "item"),
    [
        ("app_id=one, ti_sku=item", "ti_sku"),
        ("app_id=two, ti_sku=views", "ti_sku"),
        ("app_id=two, offer_id=item, event_id=key", "offer_id"),
        ("app_id=item, review_id=key", "app_id"),
        ("item_id=key, product_id=item", "product_id"),
        ("order_item_id=key, Lineitem sku=item", "Lineitem sku"),
        ("product_id=item, postcode=user", "product_id"),
        ("Item #=line, SKU=item", "SKU"),
        ("Lineitem sku=none, Lineitem name=title", "Lineitem name"),
        ("sku=none, page_id=item", "sku"),
        ("Item=title, SKU=item", "SKU"),
        ("asin=key, parent_asin=item", "parent_asin"),
        ("product_id=views, product_ids=baskets", "product_id, product_ids"),
    ],
)
def test_the_item(tmp_path, columns, item):
    assert chosen(tmp_path, f"user_id=user, {columns}, ts=time", "item") == item


@pytest.mark.parametrize(
    ("columns", "time"),
    [
        ("TRANSACTION_DT=day", "TRANSACTION_DT"),
        ("last_watch_dt=serial, total_dur=serial", "last_watch_dt"),
        ("DATE=serial, seen=time", "DATE"),
        ("Horodatage=epoch, phone=epoch", "Horodatage"),
        (
            "order_purchase_timestamp=time, order_approved_at=later, shipping_limit_date=later",
            "order_purchase_timestamp",
        ),
        ("a=rarely, b=time", "b"),
        ("a=joined, b=time", "b"),
        ("a=day, b=time", "b"),
        ("date_created=time, date_created_gmt=time", "date_created"),
        ("timestamp=none, seen=time", "seen"),
        ("day=weekday, seen=time", "seen"),
    ],
)
def test_the_time(tmp_path, columns, time):
    assert chosen(tmp_path, f"user_id=user, item_id=item, {columns}", "timestamp") == time


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            "customer_id=zeros, billing_email=email, sku=item, ts=time",
            "'customer_id', which is .* or 'billing_email'",
        ),
        (
            "card_id=user, till_id=visit, sku=item, ts=time",
            "'card_id' or 'till_id'. Set data.source.user_column",
        ),
        ("order_id=visit, sku=item, ts=time", "has no user column"),
        ("user_id=user, app_id=one, ts=time", "no item column. 'app_id' has a single value"),
        ("user_id=user, sku=item, a=time, b=later", "'a' or 'b'. Set data.source.timestamp_column"),
        ("user_id=user, sku=item, signup_date=joined", "has no timestamp column"),
        ("user_id=user, sku=item, time=key, seen=time", "'time', which holds small numbers, or 'seen'"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_candidates(tmp_path, columns, message):
    with pytest.raises(SchemaError, match=message):
        read(tmp_path, log(columns))


def test_a_sorted_file_that_begins_with_one_item_has_not_a_single_one(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "FIRST_BLOCK", 200)
    content = "user_id,app_id,ts\n" + "".join(f"u{n},{n // 20},{SECONDS}\n" for n in range(100))
    assert set(read(tmp_path, content).items) == set("01234")


@pytest.mark.parametrize(
    ("columns", "title"),
    [
        ("sku=item, Description=title", "Description"),
        ("sku=item, title=weekday", None),
        ("Lineitem sku=item, Name=visit, Lineitem name=title", "Lineitem name"),
        ("ti_sku=item, ti_name=title", "ti_name"),
    ],
)
def test_the_title_is_the_items_own(tmp_path, columns, title):
    assert chosen(tmp_path, f"user_id=user, ts=time, {columns}", "title") == title
