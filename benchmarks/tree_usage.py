"""The processor time and peak memory of the processes that this one starts."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil

SAMPLE_SECONDS = 0.1


def resident_bytes() -> int:
    """Of all descendants. Pages that they share count once for each, so this errs upwards."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def peak_bytes(done: threading.Event) -> int:
    peak = 0
    while not done.wait(SAMPLE_SECONDS):
        peak = max(peak, resident_bytes())
    return peak


def cpu_seconds() -> float:
    """Of the descendants that have ended and were waited for."""
    times = os.times()
    return times.children_user + times.children_system


@contextmanager
def tree_usage() -> Iterator[dict[str, int]]:
    """Gives a dictionary that has `cpu_seconds` and `peak_mb` once the block has ended."""
    usage: dict[str, int] = {}
    done, start = threading.Event(), cpu_seconds()
    with ThreadPoolExecutor(1) as sampler:
        peak = sampler.submit(peak_bytes, done)
        try:
            yield usage
        finally:
            done.set()
    usage.update(cpu_seconds=round(cpu_seconds() - start), peak_mb=round(peak.result() / 1e6))
