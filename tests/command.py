"""Running the `rec-pipeline` command: `invoke` in this process, or `command` in its own, for seconds."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from typer.testing import CliRunner

from rec_pipeline.errors import PipelineError
from rec_pipeline.testing.rank_pool import shared_pool

BIN = Path(sys.executable).parent


def command(*arguments, cwd=None, status=0, timeout=480):
    done = subprocess.run(
        [BIN / "rec-pipeline", *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def command_json(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options).stdout)


def pooled_ranks():
    """Within it, jobs go to ranks that are up already. They see no later change of the environment."""
    return mock.patch("rec_pipeline.launch.torchrun.run_torchrun", shared_pool().run_in)


def invoke(*arguments, cwd=".", status=0):
    from rec_pipeline.cli.main import app

    with chdir(cwd), pooled_ranks():
        done = CliRunner().invoke(app, list(map(str, arguments)))
    code, errors = done.exit_code, done.stderr
    if isinstance(done.exception, PipelineError):
        code, errors = done.exception.exit_status, f"{errors}Error: {done.exception}"
    elif done.exception and not isinstance(done.exception, SystemExit):
        raise done.exception
    assert code == status, errors
    return SimpleNamespace(stdout=done.stdout, stderr=errors)


def invoke_json(*arguments, **options):
    return json.loads(invoke(*arguments, "--json", **options).stdout)


def sets(*overrides):
    return [part for override in overrides for part in ("--set", override)]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.05)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, folder, environment=None):
    port = free_port()
    server = subprocess.Popen(
        [*command, "--port", str(port)], cwd=folder, env=environment, start_new_session=True
    )

    def listening():
        assert server.poll() is None
        return listens(port)

    try:
        wait_for(listening, 240)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            server.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
