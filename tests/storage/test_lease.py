import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rec_pipeline.storage import files, lease
from rec_pipeline.storage.lease import leased
from rec_pipeline.storage.store import Store
from tests.command import wait_for

HOLDER = """
import sys
from rec_pipeline.storage.lease import leased
from rec_pipeline.storage.store import Store
with leased(Store(sys.argv[1]), "a test", exclusive=True):
    print(flush=True)
    sys.stdin.read()
"""


def enter(store, exclusive):
    with leased(store, "the second", exclusive):
        return True


@pytest.mark.parametrize(("first", "second"), [(False, True), (True, False), (True, True)])
def test_an_exclusive_lease_and_any_other_wait_for_each_other(anywhere, caplog, first, second):
    store = Store(anywhere)
    with ThreadPoolExecutor(1) as pool:
        with leased(store, "the first", first):
            waiting = pool.submit(enter, store, second)
            wait_for(lambda: "Waiting for the first" in caplog.text, 20)
            assert not waiting.done()
        assert waiting.result(20)
    assert not files.list_files(anywhere)


def test_shared_leases_go_together_and_leave_no_folder(tmp_path):
    store = Store(str(tmp_path / "new" / "store"))
    with leased(store, "the first"):
        assert enter(store, exclusive=False)
    assert not list(tmp_path.iterdir())


def test_a_killed_holder_holds_nobody_up(anywhere):
    command = [sys.executable, "-c", HOLDER, anywhere]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        holder.kill()
        assert files.list_files(anywhere) and enter(Store(anywhere), exclusive=True)
    assert not files.list_files(anywhere)


def test_a_holder_on_another_machine_counts_for_as_long_as_it_renews(tmp_path, monkeypatch, caplog):
    store = Store(str(tmp_path))
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.01)
    with leased(store, "a run elsewhere"):
        [path] = tmp_path.glob("_lease-*")
        record, written = json.loads(path.read_text()), path.stat().st_mtime_ns
        wait_for(lambda: path.stat().st_mtime_ns > written, 20)
    Path(path).write_text(json.dumps(record | {"machine": "another"}))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(enter, store, True)
        wait_for(lambda: "Waiting for a run elsewhere" in caplog.text, 20)
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.01)
        assert waiting.result(20)
