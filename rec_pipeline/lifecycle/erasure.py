"""Erasing users from a store, and the shared lease that keeps writers and erasures apart.

An erasure is logged before any file changes, and marked as finished after the last. A command that finds
an unfinished one completes it first, so killing an erasure only delays it.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import reduce
from operator import or_

from rec_pipeline import progress
from rec_pipeline.config.named import MODELS
from rec_pipeline.data.users import UserColumns, UserSet
from rec_pipeline.lifecycle.scrubbing import Scrubber
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import MANIFEST
from rec_pipeline.storage.current import current_lists
from rec_pipeline.storage.erasures import ErasureLog
from rec_pipeline.storage.layout import KINDS, version_folder
from rec_pipeline.storage.lease import leased
from rec_pipeline.storage.store import Store


def forget(pipeline: Pipeline, users: UserSet) -> int:
    """Erases the users for good. Returns how many artifacts held anything of them."""
    with leased(pipeline.store, "rec-pipeline forget", exclusive=True):
        return erase(pipeline, forgotten=users.hashes)


def erase(
    pipeline: Pipeline, forgotten: frozenset[str] = frozenset(), excluded: frozenset[str] = frozenset()
) -> int:
    """Erases the users with these hashes, and completes an unfinished erasure. Needs an exclusive lease."""
    store = pipeline.store
    log = ErasureLog.read(store)
    forgotten, excluded = forgotten - log.forgotten, excluded - log.erased
    if not (forgotten or excluded or log.unfinished):
        return 0
    columns = user_columns(pipeline)  # May refuse, so it comes before the log changes.
    if forgotten:
        log = ErasureLog.append(store, "forget", forgotten)
    if excluded:
        log = ErasureLog.append(store, "exclude", excluded)
    scrubber = Scrubber(store, UserSet(log.erased), columns)
    scrubber.scrub_current_lists()
    for increment in store.all("increment"):  # Training rebuilds an increment if it needs it.
        files.remove(files.join(increment.uri, MANIFEST))
    artifacts, rewritten = [one for kind in KINDS for one in store.all(kind)], 0
    for done, artifact in enumerate(artifacts, 1):
        rewritten += scrubber.scrub(artifact)
        progress.report("Erasing", done, len(artifacts))
    _remove_unlisted(store)
    ErasureLog.append(store, "finish")
    return rewritten


def user_columns(pipeline: Pipeline) -> UserColumns:
    return reduce(
        or_, (task.user_columns(pipeline.store, pipeline.project) for task in pipeline.tasks.values())
    )


def _remove_unlisted(store: Store) -> None:
    """Removes replaced files and the leftovers of killed commands. Snapshots hold only weights, and stay."""
    listed = {current_lists(store)}
    for artifact in (one for kind in KINDS for one in store.all(kind)):
        listed |= {files.join(artifact.uri, MANIFEST), *map(artifact.file, artifact.names())}
    for file in files.list_files(store.uri):
        name = file.uri.removeprefix(f"{store.uri}/")
        ours = version_folder(name) or name.startswith("current/.")
        if ours and file.uri not in listed and not name.startswith(("work/checkpoint/", "work/refit/")):
            store.discard(file.uri)


@contextmanager
def writing_to(pipelines: Mapping[str, Pipeline], purpose: str) -> Iterator[None]:
    """Holds a shared lease on each model's store, so that `gc` and `forget` wait."""
    with ExitStack() as leases:
        for name, pipeline in pipelines.items():
            shared = Store(pipeline.store.uri.removesuffix(f"/{MODELS}/{name}")) if name else None
            leases.enter_context(_without_pending_erasure(pipeline, shared, purpose))
        yield


@contextmanager
def _without_pending_erasure(pipeline: Pipeline, shared: Store | None, purpose: str) -> Iterator[None]:
    """Takes a shared lease after finishing pending erasures, including those of the `shared` store."""
    store = pipeline.store
    while True:
        with leased(store, purpose):
            log = ErasureLog.read(store)
            forgotten = ErasureLog.read(shared).forgotten if shared else frozenset()
            if not log.unfinished and forgotten <= log.forgotten:
                yield
                return
        with leased(store, "an erasure", exclusive=True):
            erase(pipeline, forgotten)
