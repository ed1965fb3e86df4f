import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rec_pipeline.errors import InputError
from rec_pipeline.storage import files


def test_local_paths_import_no_cloud_library(tmp_path):
    script = """
import sys
from rec_pipeline.storage import files, store
files.create(sys.argv[1] + "/file", b"")
assert files.list_files(sys.argv[1] + "/*")
print(sorted({"aiohttp", "fsspec", "gcsfs"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"


def test_links_are_followed_but_not_in_circles(tmp_path):
    files.create(f"{tmp_path}/elsewhere/a.csv", b"abc")
    log = tmp_path / "log"
    log.mkdir()
    (log / "linked").symlink_to(tmp_path / "elsewhere")
    (log / "circle").symlink_to(log)
    assert [(file.uri, file.size) for file in files.list_files(str(log))] == [(f"{log}/linked/a.csv", 3)]


def test_a_broken_link_is_not_passed_over(tmp_path):
    (tmp_path / "monday.csv").symlink_to("unmounted/monday.csv")
    with pytest.raises(InputError, match=r"monday\.csv is a link to unmounted"):
        files.list_files(str(tmp_path))


def test_a_pipe_or_a_folder_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        files.list_files(f"{tmp_path}/pipe")
    with pytest.raises(InputError, match=f"Cannot read {tmp_path}: Is a directory"):
        files.read_bytes(str(tmp_path))


def test_a_move_from_another_disk(tmp_path, monkeypatch):
    source, replace = tmp_path / "source", Path.replace

    def replace_within_a_disk(path, target):
        if path == source:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_within_a_disk)
    source.write_bytes(b"content")
    files.move_in(source, f"{tmp_path}/other/file")
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["other", "file"]
    assert (tmp_path / "other/file").read_bytes() == b"content"
