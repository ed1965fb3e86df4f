"""The processor time and peak memory of the processes that this one starts."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil

SAMPLE_SECONDS = 0.5


def resident_bytes(itself: bool) -> int:
    """Of all descendants. Pages that they share count once for each, so this errs upwards."""
    total = psutil.Process().memory_info().rss if itself else 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def peak_bytes(done: threading.Event, itself: bool) -> int:
    peak = 0
    while not done.wait(SAMPLE_SECONDS):
        peak = max(peak, resident_bytes(itself))
    return peak


def cpu_seconds(itself: bool) -> float:
    """Of the descendants that live, or have ended and were waited for."""
    total = sum(os.times()[0 if itself else 2 : 4])
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


@contextmanager
def tree_usage(itself: bool = False) -> Iterator[dict[str, int]]:
    """Gives a dictionary that has `cpu_seconds` and `peak_mb` once the block has ended.

    With `itself`, they include this process.
    """
    usage: dict[str, int] = {}
    done, start = threading.Event(), cpu_seconds(itself)
    with ThreadPoolExecutor(1) as sampler:
        peak = sampler.submit(peak_bytes, done, itself)
        try:
            yield usage
        finally:
            done.set()
    usage.update(cpu_seconds=round(cpu_seconds(itself) - start), peak_mb=round(peak.result() / 1e6))
