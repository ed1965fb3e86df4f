import errno
import hashlib
import json
import os
from pathlib import Path

import pytest

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Recipe
from rec_pipeline.storage.store import Store

RECIPE = Recipe(kind="table", code_version=1, inputs={"events": "abc"}, settings={"width": 8})


def write_rows(draft):
    draft.write("parts/rows.txt", b"rows")
    return {"rows": 1}


def fail_halfway(draft):
    write_rows(draft)
    raise KeyboardInterrupt


def must_not_run(draft):
    pytest.fail("the work was started")


def failing_with(code):
    def fail(*args, **options):
        raise OSError(code, os.strerror(code))

    return fail


def test_an_artifact_is_made_once(anywhere):
    made = Store(anywhere).produce(RECIPE, write_rows)
    later = Store(anywhere)
    assert later.produce(RECIPE, must_not_run) == made
    assert (later.all("table"), later.published) == ([made], [])
    assert (made.read("parts/rows.txt"), made.facts) == (b"rows", {"rows": 1})
    manifest = json.loads(files.read_bytes(f"{anywhere}/table/{RECIPE.version}/manifest.json"))
    assert manifest["files"] == {"parts/rows.txt": {"size": 4, "sha256": hashlib.sha256(b"rows").hexdigest()}}


def test_the_version_follows_the_recipe_but_not_the_order_of_its_keys():
    changes = [{}, {"kind": "other"}, {"code_version": 2}, {"inputs": {}}, {"settings": {"width": 9}}]
    assert len({RECIPE.model_copy(update=change).version for change in changes}) == 5
    one, other = (RECIPE.model_copy(update={"settings": dict.fromkeys(keys)}) for keys in ("ab", "ba"))
    assert one.version == other.version


def test_files_without_a_manifest_are_no_artifact(anywhere):
    store = Store(anywhere)
    files.create(f"{anywhere}/table/{RECIPE.version}/killed/parts/rows.txt", b"ro")
    assert store.all("table") == []
    with pytest.raises(InputError, match="no finished artifact"):
        store.open("table", RECIPE.version)
    assert store.produce(RECIPE, write_rows).read("parts/rows.txt") == b"rows"


def test_the_slower_of_two_writers_takes_the_artifact_of_the_faster(anywhere):
    slower, faster = Store(anywhere), Store(anywhere)

    def overtaken(draft):
        draft.write("parts/rows.txt", b"late")
        faster.produce(RECIPE, write_rows)
        return {}

    artifact = slower.produce(RECIPE, overtaken)
    slower.withdraw_published()
    assert faster.published == [artifact]
    assert artifact.read("parts/rows.txt") == b"rows"
    assert len(files.list_files(anywhere)) == 2


def test_a_failed_or_withdrawn_run_leaves_nothing(anywhere):
    store = Store(f"{anywhere}/new/store")
    with pytest.raises(KeyboardInterrupt):
        store.produce(RECIPE, fail_halfway)
    assert not files.exists(anywhere)
    store.produce(RECIPE, write_rows)
    store.produce(Recipe(kind="other", code_version=1), write_rows)
    store.withdraw_published()
    assert not files.exists(anywhere)


def test_withdrawing_keeps_what_was_there(tmp_path):
    store = Store(str(tmp_path))
    store.produce(RECIPE, write_rows)
    store.withdraw_published()
    assert list(tmp_path.iterdir()) == []
    Store(str(tmp_path)).produce(RECIPE, write_rows)
    before = sorted(tmp_path.rglob("*"))
    store.produce(RECIPE, must_not_run)
    store.produce(Recipe(kind="table", code_version=2), write_rows)
    store.withdraw_published()
    assert sorted(tmp_path.rglob("*")) == before


def test_damage_is_named(tmp_path):
    store = Store(str(tmp_path))
    artifact = store.produce(RECIPE, write_rows)
    rows, manifest = Path(artifact.file("parts/rows.txt")), Path(artifact.uri, "manifest.json")
    rows.write_bytes(b"rowz")
    with pytest.raises(PipelineError, match=f"{rows} does not match its checksum"):
        artifact.read("parts/rows.txt")
    rows.unlink()
    with pytest.raises(PipelineError, match=f"{rows} is missing"):
        artifact.read("parts/rows.txt")
    manifest.write_text('{"format": 1, "vers')
    with pytest.raises(PipelineError, match=f"{manifest} is damaged"):
        store.find("table", RECIPE.version)
    manifest.write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade rec-pipeline"):
        store.find("table", RECIPE.version)


@pytest.mark.parametrize("below", ["", "/store"])
def test_a_store_that_is_a_file_fails_before_the_work(tmp_path, below):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match=f"{tmp_path}/notes is not a folder"):
        Store(f"{tmp_path}/notes{below}").produce(RECIPE, must_not_run)
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
def test_a_store_that_cannot_be_written_fails_before_the_work(tmp_path, monkeypatch, code):
    monkeypatch.setattr(Path, "mkdir", failing_with(code))  # Permission bits would not stop root.
    with pytest.raises(InputError, match=f"Cannot write to {tmp_path}/store.*{os.strerror(code)}"):
        Store(f"{tmp_path}/store").produce(RECIPE, must_not_run)


@pytest.mark.parametrize("operation", ["mkdir", "write_bytes", "replace", "hardlink_to"])
def test_a_full_disk(tmp_path, monkeypatch, operation):
    monkeypatch.setattr(Path, operation, failing_with(errno.ENOSPC))
    with pytest.raises(PipelineError, match=f"{tmp_path}/store.*the disk is full") as raised:
        Store(f"{tmp_path}/store").produce(RECIPE, write_rows)
    assert raised.value.exit_status == 1
    assert list(tmp_path.iterdir()) == []


def test_everything_is_on_the_disk_before_the_manifest_appears(tmp_path, monkeypatch):
    manifest = tmp_path / "store/table" / RECIPE.version / "manifest.json"
    before, after = set(), set()
    monkeypatch.setattr(
        os, "fsync", lambda fd: (after if manifest.exists() else before).add(os.fstat(fd).st_ino)
    )
    Store(f"{tmp_path}/store").produce(RECIPE, write_rows)
    assert before >= {path.stat().st_ino for path in [tmp_path, *tmp_path.rglob("*")]}
    assert after == {manifest.parent.stat().st_ino}
