"""Doing slow work, such as reading from a bucket, before its result is needed."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


def prefetched(
    fetch: Callable[[Key], Value], keys: Iterable[Key], ahead: int
) -> Generator[Value, None, None]:
    """`map(fetch, keys)`, with threads at work on up to `ahead` values after the one in use.

    A failure is raised where its value would have come.
    """
    threads = ThreadPoolExecutor(ahead, thread_name_prefix="prefetch")
    pending: deque[Future[Value]] = deque()
    try:
        for key in keys:
            pending.append(threads.submit(fetch, key))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # Whoever stops early does not wait for a read that is being retried.
        threads.shutdown(wait=False, cancel_futures=True)
