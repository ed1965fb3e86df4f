"""Two test hosts in network namespaces, and the processes that tests start on them and beside them.

    node-a ──── link ──── node-b
       └─── this machine ───┘      (`head`: the store and the schedulers)

A host has no other route. It has its own name, processes and scratch folder, and cannot see pytest's.
"""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

NAMES = ("node-a", "node-b")
PATH = os.pathsep.join([str(Path(__file__).parents[2] / ".servers/bin"), *os.get_exec_path(), "/usr/sbin"])

_BOOT = """
hostname "$1" && mount --bind "$2" /etc/hosts && mount -t tmpfs own "$3" && mount -t tmpfs own "$4" || exit
shift 4
exec "$@"
"""


def program(name):
    found = shutil.which(name, path=PATH)
    assert found, f"{name} is not installed. Run `make test-cluster`."
    return found


def free_port(address="127.0.0.1"):
    with socket.create_server((address, 0)) as probe:
        return probe.getsockname()[1]


def start(command, log, **options):
    with log.open("ab") as output:
        return psutil.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )


def end(process):
    """Kills a process of ours and all that it has started."""
    if process.poll() is None:
        for one in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                one.kill()
    process.wait(30)


@contextmanager
def running(command, log, **options):
    process = start(command, log, **options)
    try:
        yield process
    finally:
        end(process)


def _ip(line):
    subprocess.run([program("ip"), *line.split()], check=True, timeout=30)


class Hosts:
    def __init__(self, folder, hidden):
        """All hosts see `folder`, as they do the installed software, but for its `scratch`."""
        self.folder, self.scratch, self._hidden = folder, folder / "scratch", hidden
        self.logs = hidden / "hosts"
        self.scratch.mkdir()
        self.logs.mkdir()
        self._id = f"rec{os.getpid()}"
        network = f"198.18.{os.getpid() % 256}"  # Reserved for test networks. Each worker has its own.
        self.addresses = {"node-a": f"{network}.1", "node-b": f"{network}.2", "head": f"{network}.3"}
        self._names = folder / "hosts"
        self._names.write_text(self.table(self.addresses))

    @staticmethod
    def table(addresses):
        """The text of an /etc/hosts."""
        return "".join(f"{at} {names}\n" for names, at in {"localhost": "127.0.0.1", **addresses}.items())

    @contextmanager
    def connected(self):
        head, spaces = self.addresses["head"], [self._space(host) for host in NAMES]
        with ExitStack() as stack:
            for host, space in zip(NAMES, spaces, strict=True):
                _ip(f"netns add {space}")
                stack.callback(_ip, f"netns delete {space}")
                _ip(f"link add {space} type veth peer name uplink netns {space}")
                stack.callback(_ip, f"link delete {space}")
                _ip(f"address add {head} peer {self.addresses[host]} dev {space}")
                _ip(f"link set {space} up")
                _ip(f"-n {space} address add {self.addresses[host]} peer {head} dev uplink")
            _ip(f"-n {spaces[0]} link add across type veth peer name across netns {spaces[1]}")
            for host, other, space in zip(NAMES, reversed(NAMES), spaces, strict=True):
                _ip(f"-n {space} address add {self.addresses[host]} peer {self.addresses[other]} dev across")
                for device in ("lo", "uplink", "across"):
                    _ip(f"-n {space} link set {device} up")
            yield self

    @contextmanager
    def cut(self):
        """The link between the hosts. Packets vanish, and nobody is told."""
        _ip(f"-n {self._space('node-b')} link set across down")
        try:
            yield
        finally:
            _ip(f"-n {self._space('node-b')} link set across up")

    def on(self, host, command, name=None, names=None):
        """A command line that runs `command` as that host's process 1, with which all its others end."""
        enter = [] if host == "head" else [program("ip"), "netns", "exec", self._space(host)]
        own = [program("unshare"), "--uts", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
        places = [name or host, names or self._names, self.scratch, self._hidden]
        return [*enter, *own, "sh", "-c", _BOOT, "boot", *places, *command]

    def _space(self, host):
        return f"{self._id}{host[-1]}"
