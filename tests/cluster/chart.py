"""What Dagster's Helm chart makes of deploy/values.yaml, as processes on this machine.

They have the chart's commands, no root and a read-only home. There are no pods, so the code server starts
the runs.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from tests.cluster.hosts import free_port, running
from tests.command import BIN, listens, wait_for
from tests.readme import ROOT

VALUES = yaml.safe_load((ROOT / "deploy" / "values.yaml").read_text())
[CODE_SERVER] = VALUES["dagster-user-deployments"]["deployments"]
USER = VALUES["runLauncher"]["config"]["k8sRunLauncher"]["securityContext"]["runAsUser"]

# Python may be installed in root's home. The process then gets its own view of that, with only Python in it.
_SHOW_PYTHON = """
mount --bind "$1" "$3" && mount -t tmpfs -o mode=755 own "$2" || exit
mkdir -p "$1" && mount --bind "$3" "$1" || exit
shift 3
exec "$@"
"""


class Chart:
    def __init__(self, folder):
        """Only `scratch`, which stands for /tmp, can be written."""
        self.folder = folder
        folder.chmod(0o755)
        self.home, self.project, self.scratch, self._python = (
            folder / name for name in ("home", "project", "scratch", "python")
        )
        for path in (self.home, self.project, self.scratch, self._python):
            path.mkdir()
        os.chown(self.scratch, USER, USER)
        mounts = {"/project": self.project, "/tmp": self.scratch}
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")}
        self.environment |= {"HOME": str(self.home), "TMPDIR": str(self.scratch)}
        for variable in CODE_SERVER["env"]:
            mount, _, rest = variable["value"].rpartition("/")
            self.environment[variable["name"]] = f"{mounts[mount]}/{rest}"

    def unprivileged(self, program, *arguments):
        as_user = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
        command, python = [*as_user, BIN / program, *arguments], Path(sys.base_prefix)
        if closed := [parent for parent in python.parents if not parent.stat().st_mode & 1]:
            script = ["sh", "-c", _SHOW_PYTHON, "sh", python, closed[-1], self._python]
            return ["unshare", "--mount", *script, *command]
        return command

    @contextmanager
    def installed(self, database, logs):
        """Gives the web server's URL."""
        code, web, workspace = free_port(), free_port(), self.folder / "workspace.yaml"
        server = {"host": "127.0.0.1", "port": code, "location_name": CODE_SERVER["name"]}
        workspace.write_text(yaml.safe_dump({"load_from": [{"grpc_server": server}]}))
        (self.home / "dagster.yaml").write_text(yaml.safe_dump(_instance(urlsplit(database))))
        environment, host = self.environment | {"DAGSTER_HOME": str(self.home)}, ("-h", "127.0.0.1")
        with ExitStack() as stack:

            def run(port, *command):
                options = {"env": environment, "cwd": self.home}
                log = logs / f"{command[0]}.log"
                process = stack.enter_context(running(self.unprivileged(*command), log, **options))
                wait_for(lambda: not port or listens(port) or process.poll() is not None, 180)
                assert process.poll() is None, log.read_text()

            run(code, "dagster", "code-server", "start", *host, "-p", code, *CODE_SERVER["codeServerArgs"])
            run(web, "dagster-webserver", *host, "-p", web, "-w", workspace)
            limit = self.unprivileged("dagster", "instance", "concurrency", "set", "training", "1")
            subprocess.run(limit, env=environment, cwd=self.home, check=True, timeout=180)  # As the docs say.
            run(None, "dagster-daemon", "run", "-w", workspace)
            yield f"http://127.0.0.1:{web}"


def _instance(database):
    pools, daemon = VALUES["concurrency"]["pools"], VALUES["dagsterDaemon"]
    login = {"username": database.username, "password": database.password, "db_name": database.path[1:]}
    place = {
        "hostname": database.hostname,
        "port": database.port,
        "scheme": VALUES["postgresql"]["postgresqlScheme"],
    }
    return {
        "storage": {"postgres": {"postgres_db": login | place}},
        "compute_logs": {
            "module": "dagster.core.storage.noop_compute_log_manager",
            "class": "NoOpComputeLogManager",
        },
        "concurrency": {
            "pools": {"granularity": pools["granularity"], "default_limit": pools["defaultLimit"]}
        },
        "run_retries": {
            "max_retries": daemon["runRetries"]["maxRetries"],
            "retry_on_asset_or_op_failure": daemon["runRetries"]["retryOnAssetOrOpFailure"],
        },
        "telemetry": VALUES["telemetry"],
    }
