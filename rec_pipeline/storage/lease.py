"""A readers-writer lock on a store, for a disk and a bucket alike.

A command that adds to a store holds a shared lease, and one that removes an exclusive lease. A lease is a
file. Each process writes its own and then looks for conflicting ones, so two cannot both proceed.
"""

import logging
import os
import random
import re
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Self

from pydantic import BaseModel

from rec_pipeline.errors import PipelineError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, parse_stored
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)

RENEW_SECONDS = 30.0
EXPIRY_SECONDS = 600.0
"""A holder on another machine counts as dead once it has not renewed its lease for this long."""

_NAME = re.compile(r"_lease-[0-9a-f]{32}\.json")


class Lease(BaseModel):
    format: int = FORMAT
    purpose: str
    exclusive: bool
    host: str
    machine: str
    """The boot id, PID namespace and user id, within which `pid` identifies a process."""
    pid: int
    started: str | None
    """The process's start time, which tells it from a later process with the same id."""

    @classmethod
    def of_this_process(cls, purpose: str, exclusive: bool) -> Self:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return cls(
            purpose=purpose,
            exclusive=exclusive,
            host=socket.gethostname(),
            machine=f"{boot} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}",
            pid=os.getpid(),
            started=_start_time(os.getpid()),
        )


@contextmanager
def leased(store: Store, purpose: str, exclusive: bool = False) -> Iterator[None]:
    """Holds a lease, first waiting for conflicting ones to end. While it waits, it blocks nobody."""
    lease = Lease.of_this_process(purpose, exclusive)
    uri, stop = files.join(store.uri, f"_lease-{uuid.uuid4().hex}.json"), Event()
    renewer = Thread(target=_renew, args=(uri, lease, stop), name="lease", daemon=True)
    try:
        _acquire(store, uri, lease)
        renewer.start()
        yield
    finally:
        stop.set()
        if renewer.is_alive():
            renewer.join()
        store.discard(uri)


def _acquire(store: Store, uri: str, lease: Lease) -> None:
    pause = 0.0
    while True:
        files.create(uri, lease.model_dump_json().encode())
        if not (holder := _conflicting_lease(store, uri, lease)):
            return
        files.remove(uri)
        if not pause:
            log.warning("Waiting for %s (process %d on %s) to end.", holder.purpose, holder.pid, holder.host)
        pause = min(2 * pause + 0.1, 3)
        time.sleep(random.uniform(pause / 2, pause))


def _conflicting_lease(store: Store, uri: str, ours: Lease) -> Lease | None:
    """A live lease that conflicts with ours, if any. Leases of dead holders are removed."""
    for name in filter(_NAME.fullmatch, files.list_names(store.uri)):
        if (other := files.join(store.uri, name)) == uri:
            continue
        with suppress(FileNotFoundError):  # It has just been released.
            theirs = parse_stored(Lease, files.read_bytes(other), other)
            if theirs.machine == ours.machine:
                alive = _start_time(theirs.pid) == theirs.started
            else:  # Both times are by the store's clock.
                alive = _renewed(uri) - _renewed(other) < EXPIRY_SECONDS
            if not alive:
                files.remove(other)
            elif ours.exclusive or theirs.exclusive:
                return theirs
    return None


def _renewed(uri: str) -> float:
    return max((file.modified for file in files.list_files(uri)), default=0)


def _renew(uri: str, lease: Lease, stop: Event) -> None:
    while not stop.wait(RENEW_SECONDS):
        with suppress(PipelineError):  # It is renewed many more times before it would expire.
            files.write(uri, lease.model_dump_json().encode())


def _start_time(pid: int) -> str | None:
    """In clock ticks since the boot; none if the process has ended. See proc_pid_stat(5)."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] in "ZX" else fields[19]
