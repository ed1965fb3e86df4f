"""Seeded properties of the reader. The files come from Python's own writers, and the blocks are tiny."""

import csv
import gzip
import io
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rec_pipeline.data.reading import parquet, text
from rec_pipeline.errors import InputError
from tests.data.logs import HEADER, SECONDS, read

seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)

words = st.text(
    st.characters(exclude_categories=("Cc", "Cs", "Zl", "Zp")) | st.sampled_from(",;|\"\\' 0:"),
    min_size=1,
    max_size=8,
)
ids = words.filter(lambda word: word == word.strip() == word.strip("\ufeff")) | st.sampled_from(
    ["007", "NA", "null", "1e3", "1.0", "9007199254740993", "true", "user_id"]
)
notes = st.text(st.sampled_from('ab ,;\t"\n\\'), max_size=12)
instants = st.datetimes(datetime(1985, 1, 1), datetime(2029, 1, 1)).map(lambda time: time.replace(tzinfo=UTC))
logs = st.lists(st.tuples(ids, ids, instants, notes), min_size=1, max_size=12)
spellings = st.sampled_from(
    [
        lambda time: (time - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1),
        lambda time: time.astimezone(timezone(timedelta(hours=-9, minutes=-30))).isoformat(),
        lambda time: f"{time:%Y-%m-%d %H:%M:%S.%f}",
        lambda time: f"{time:%d.%m.%Y %H:%M:%S,%f}",
        lambda time: f"{time:%b %d, %Y %I:%M:%S.%f %p}",
    ]
)
NAMES = ["user_id", "item_id", "timestamp", "note"]


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(text, "FIRST_BLOCK", 120)
    monkeypatch.setattr(text, "BLOCK", 50)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 3)


@seeded
@given(
    logs,
    spellings,
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.permutations(NAMES),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path, rows, spell, separator, quoting, encoding, order):
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, order, delimiter=separator, quoting=quoting)
    writer.writeheader()
    for user, item, time, note in rows:
        writer.writerow(dict(zip(NAMES, (user, item, spell(time), note), strict=True)))
    result = read(tmp_path, buffer.getvalue().encode(encoding))
    assert (result.events, result.rejects) == ([row[:3] for row in rows], [])


@seeded
@given(logs, spellings, st.booleans())
def test_json_and_parquet_are_read_back(tmp_path, rows, spell, escaped):
    records = [
        dict(zip(NAMES, (user, item, spell(time), note), strict=True)) for user, item, time, note in rows
    ]
    lines = "\n".join(json.dumps(record, ensure_ascii=escaped) for record in records)
    columns = {name: [record[name] for record in records] for name in NAMES}
    assert read(tmp_path, lines).events == read(tmp_path, columns).events == [row[:3] for row in rows]


@seeded
@given(st.lists(st.sampled_from(["good", "good", "", "u,i", "u,,{t}", 'u,"i,{t}', "u,i,x", "u,i,{t},x"])))
def test_every_line_is_an_event_a_reject_or_blank(tmp_path, kinds):
    kinds = ["good"] * 8 + kinds
    lines = [
        f"u,{n},{SECONDS}" if kind == "good" else kind.format(t=SECONDS) for n, kind in enumerate(kinds, 2)
    ]
    result = read(tmp_path, HEADER + "\n".join(lines))
    assert result.items == [str(n) for n, kind in enumerate(kinds, 2) if kind == "good"]
    assert sorted(line for line, _ in result.rejects) == [
        n for n, kind in enumerate(kinds, 2) if kind not in ("good", "")
    ]


SAMPLES = [
    f'Title\n{HEADER}u1,"a, b",{SECONDS}\nu2,café,{SECONDS}\n'.encode(),
    b"1::2::5::978300760\n1::3::4::978300761\n",
    b"user;item;date;time\nu;i;13/03/2024;9:00 PM\nu;i;14/03/2024;10:00\n",
    b'{"user": {"id": 1}, "items": [{"sku": "a"}], "ts": "2024-03-13T09:00:00Z"}\n' * 2,
    gzip.compress(f"{HEADER}u,i,{SECONDS}\n".encode(), mtime=0),
]
junk = st.binary(max_size=3) | st.sampled_from(
    [b'"', b"\n", b",", b"\0", b"[", b"}", b"\\", b"9" * 20, b"\xff"]
)


@settings(seeded, max_examples=250)
@given(
    st.sampled_from(SAMPLES), st.lists(st.tuples(st.integers(0, 150), st.integers(0, 9), junk), max_size=4)
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, content, edits):
    for start, length, insert in edits:
        content = content[:start] + insert + content[start + length :]
    with suppress(InputError):
        result = read(tmp_path, content)
        assert all(user and item for user, item in result.pairs)
        assert (len(result.events), len(result.rejects)) == (result.summary.events, result.summary.rejected)
