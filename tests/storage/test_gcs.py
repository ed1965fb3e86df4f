"""What only buckets have: placeholders, pages, generations, and other processes."""

import gzip
import subprocess
import sys

import pytest

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage import files, gcs
from rec_pipeline.storage.gcs_client import client
from rec_pipeline.storage.store import Store


def test_listings_are_read_to_their_last_page(bucket, gcs_proxy):
    gcs_proxy.page_size = 2
    for day in range(5):
        files.create(f"{bucket}/{day}/part", b"x")
    assert [file.uri for file in files.list_files(bucket)] == [f"{bucket}/{day}/part" for day in range(5)]
    assert files.list_names(bucket) == list("01234")
    files.remove(bucket)
    assert files.exists(bucket) and files.list_files(bucket) == []


def test_placeholders_for_folders_are_not_files(bucket, monkeypatch):
    # The emulator cannot hold an object and a folder of one name, so these are the service's answers.
    keys = ["log/", "log/day=1/", "log/day=1/a.csv", "log/day=1_$folder$"]
    page = {"items": [{"name": key, "size": "0", "generation": "7"} for key in keys]}
    monkeypatch.setattr(gcs, "_pages", lambda *args, **query: iter([page]))
    monkeypatch.setattr(gcs, "_describe", lambda uri: {"name": "log", "size": "0", "generation": "6"})
    assert files.list_files(f"{bucket}/log") == [files.FileInfo(f"{bucket}/log/day=1/a.csv", 0, "7")]


def test_an_object_stored_with_gzip_encoding_is_read_as_stored(bucket):
    uri, packed = f"{bucket}/events.csv", gzip.compress(b"user,item\n" * 100)
    with client("write", uri) as fs:
        fs.pipe_file(uri, packed, fixed_key_metadata={"content_encoding": "gzip"})
    assert files.read_bytes(uri) == packed
    assert files.read_range(uri, 3, 9) == packed[3:9]


def test_a_reader_never_mixes_two_generations(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(gcs, "READ_AHEAD", 4)
    uri = f"{bucket}/events"
    files.create(uri, b"old old old")
    (tmp_path / "new").write_bytes(b"new new new")
    with files.open_read(uri) as file:
        assert file.read(4) == b"old "
        files.move_in(tmp_path / "new", uri)
        with pytest.raises(PipelineError, match=f"{uri} was changed"):
            file.read()


def test_a_writer_that_is_overtaken_after_looking_is_stopped_by_the_precondition(bucket, gcs_proxy):
    uri = f"{bucket}/pointer"
    files.create(uri, b"same")
    [first] = files.list_files(uri)
    gcs_proxy.inject(404, method="GET")
    assert not files.create(uri, b"same")
    assert files.list_files(uri) == [first]


@pytest.mark.parametrize(
    "use",
    [
        files.exists,
        files.list_files,
        files.list_names,
        files.read_bytes,
        files.remove,
        lambda uri: files.list_files(f"{uri}/*.csv"),
        lambda uri: files.create(uri, b"x"),
        lambda uri: Store(uri).find("dataset", "0"),
    ],
)
def test_a_missing_bucket_is_not_taken_for_an_empty_one(gcs_proxy, use):
    with pytest.raises(InputError, match=r"gs://no-such-bucket/path.*bucket no-such-bucket does not exist"):
        use("gs://no-such-bucket/path")


def test_forked_workers_read_after_the_parent_has_and_it_sees_what_they_write(bucket):
    script = """
import multiprocessing, sys
from rec_pipeline.storage import files

folder = sys.argv[1]

def work(name):
    return files.create(f"{folder}/{name}", files.read_range(f"{folder}/parent", 1, 3))

files.create(f"{folder}/parent", b"abcd")
assert files.list_names(folder) == ["parent"] and not files.exists(f"{folder}/one")
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(work, ["one", "two"]) == [True, True]
print(files.list_names(folder), [files.read_bytes(file.uri) for file in files.list_files(folder)])
"""
    run = subprocess.run([sys.executable, "-c", script, bucket], capture_output=True, text=True, timeout=120)
    assert (run.stdout, run.stderr) == ("['one', 'parent', 'two'] [b'bc', b'abcd', b'bc']\n", "")
