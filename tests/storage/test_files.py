"""What holds alike on a disk and in a bucket."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rec_pipeline.errors import InputError
from rec_pipeline.storage import files


def fill(folder, *names):
    for name in names:
        assert files.create(f"{folder}/{name}", name.encode())


def listed(folder, pattern):
    return [file.uri.removeprefix(f"{folder}/") for file in files.list_files(f"{folder}/{pattern}")]


@pytest.mark.parametrize("content", [b"", b"line\r\n\x00\xff\n", b"ends in a carriage return\r"])
def test_a_moved_file_reads_back(anywhere, tmp_path, content):
    source, uri = tmp_path / "source", f"{anywhere}/deep/file.json"
    source.write_bytes(content)
    files.move_in(source, uri)
    assert not source.exists()
    assert files.read_bytes(uri) == content
    with files.open_read(uri) as file:
        assert file.read() == content
    with files.local_copy(uri) as copy:
        assert (copy.name, copy.read_bytes()) == ("file.json", content)
    assert [(file.uri, file.size) for file in files.list_files(uri)] == [(uri, len(content))]


def test_ranges(anywhere):
    uri = f"{anywhere}/digits"
    files.create(uri, b"0123456789")
    spans = [(0, 1), (2, 5), (8, 10**12), (10, 12), (50, 60), (4, 4), (5, 2)]
    assert [files.read_range(uri, *span) for span in spans] == [b"0", b"234", b"89", b"", b"", b"", b""]
    with files.open_read(uri) as file:
        file.seek(-3, os.SEEK_END)
        assert (file.read(2), file.tell()) == (b"78", 9)
        file.seek(1)
        assert file.read() == b"123456789"


def test_pyarrow_reads_an_open_file(anywhere, tmp_path):
    table = pa.table({"number": random.Random(0).sample(range(10**9), 5000)})
    pq.write_table(table, tmp_path / "table", row_group_size=1000)
    files.move_in(tmp_path / "table", f"{anywhere}/table")
    with files.open_read(f"{anywhere}/table") as file:
        assert pq.ParquetFile(file).read_row_group(3) == table.slice(3000, 1000)


def test_what_is_missing(anywhere):
    uri = f"{anywhere}/absent"
    assert not files.exists(uri)
    assert files.list_files(uri) == files.list_files(f"{uri}/*.csv") == files.list_names(uri) == []
    files.remove(uri)
    for read in (files.read_bytes, lambda uri: files.read_range(uri, 0, 1)):
        with pytest.raises(FileNotFoundError, match=uri):
            read(uri)
    with pytest.raises(FileNotFoundError, match=uri), files.open_read(uri):
        pass


def test_folders_and_globs(anywhere):
    fill(anywhere, "log/a.csv", "log/b.txt", "log/day=1/c.csv", "log/day=2/d.csv", "logbook/e.csv")
    in_days = ["log/day=1/c.csv", "log/day=2/d.csv"]
    assert listed(anywhere, "log/") == ["log/a.csv", "log/b.txt", *in_days]
    assert listed(anywhere, "log/**") == ["log/a.csv", "log/b.txt", *in_days]
    assert listed(anywhere, "log/*.csv") == ["log/a.csv"]
    assert listed(anywhere, "log/**/*.csv") == listed(anywhere, "log/**.csv") == ["log/a.csv", *in_days]
    assert listed(anywhere, "log/day=?") == listed(anywhere, "*/day=[12]/*") == in_days
    assert listed(anywhere, "log*/[!a].csv") == ["logbook/e.csv"]
    assert files.list_names(f"{anywhere}/log") == ["a.csv", "b.txt", "day=1", "day=2"]
    assert files.exists(f"{anywhere}/log") and not files.exists(f"{anywhere}/lo")


@pytest.mark.parametrize("name", ["a[1]", "a*", "a?", "a#1", "{a} é+%20&b=", "a::1"])
def test_names_are_taken_literally(anywhere, name):
    fill(anywhere, f"{name}/x.csv", f"{name}/{name}", "a1/y.csv")
    assert listed(anywhere, name) == sorted([f"{name}/{name}", f"{name}/x.csv"])
    assert listed(anywhere, f"{name}/*.csv") == [f"{name}/x.csv"]
    assert files.read_bytes(f"{anywhere}/{name}/{name}") == f"{name}/{name}".encode()
    files.remove(f"{anywhere}/{name}")
    assert listed(anywhere, "") == ["a1/y.csv"]


def test_remove_spares_names_that_only_start_alike(anywhere):
    fill(anywhere, "v1/a", "v1/deep/b", "v10/a", "v1.txt")
    files.remove(f"{anywhere}/v1")
    files.remove(f"{anywhere}/v10/a")
    assert listed(anywhere, "") == ["v1.txt"]


def test_the_generation_changes_with_the_content(anywhere, tmp_path):
    uri = f"{anywhere}/file"
    files.create(uri, b"old")
    [before] = files.list_files(anywhere)
    assert files.list_files(uri) == files.list_files(f"{anywhere}/f*") == [before]
    (tmp_path / "new").write_bytes(b"new")
    os.utime(tmp_path / "new", (1, 1))
    files.move_in(tmp_path / "new", uri)
    [after] = files.list_files(anywhere)
    assert after.size == before.size and after.generation != before.generation


def test_exactly_one_of_many_writers_creates(anywhere):
    uri = f"{anywhere}/pointer"
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda writer: files.create(uri, bytes([writer])), range(8)))
    assert sum(won) == 1
    assert files.read_bytes(uri) == bytes([won.index(True)])
    assert files.list_names(anywhere) == ["pointer"]


def test_normalize(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert files.normalize("a/../b/") == files.normalize(f"file://{tmp_path}/b") == f"{tmp_path}/b"
    assert files.normalize("gcs://bucket/a/") == files.join("gs://bucket/", "a") == "gs://bucket/a"


@pytest.mark.parametrize("uri", ["gs:/bucket/a", "gs://", "gs:///a", "gs://Bucket/a"])
def test_a_malformed_bucket_uri_is_not_taken_for_a_path(uri):
    with pytest.raises(InputError, match="gs://BUCKET/PATH"):
        files.normalize(uri)


def test_other_schemes_are_refused_without_quoting_their_secrets():
    with pytest.raises(InputError, match="s3:// is not supported") as raised:
        files.normalize("s3://key:secret@bucket/a")
    assert "secret" not in str(raised.value)
