"""The one place where downstream jobs find the champion's lists."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline.config.outputs import LIST_KINDS
from rec_pipeline.errors import PipelineError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, Artifact, fingerprint
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.publications import log_publication
from rec_pipeline.storage.store import Store

_DROPPED = "dropped_users"
_MAIN = "recommendations"


def current_lists(store: Store, name: str = _MAIN) -> str:
    """The URI of the published lists. They are one file, so they can be replaced atomically."""
    return files.join(store.uri, "current", f"{name}.parquet")


def further_lists(store: Store) -> list[str]:
    """The URIs of the other kinds of list that are published beside them."""
    return [uri for kind in LIST_KINDS if files.exists(uri := current_lists(store, kind))]


def list_parts(lists: Artifact) -> dict[str, list[str]]:
    """The files of each kind of list, the main one first. Parquet readers skip the others' folders."""
    main, *others = lists.settings.get("lists", ["for_you"])
    return {main: lists.names("part-")} | {kind: lists.names(f"_{kind}/") for kind in others}


def published(store: Store) -> dict[str, str]:
    """The `version`, `bundle` and `rules` of the current lists; nothing if there are none."""
    with suppress(FileNotFoundError, pa.ArrowException), files.open_read(current_lists(store)) as file:
        return {key.decode(): value.decode() for key, value in (pq.read_schema(file).metadata or {}).items()}
    return {}


def published_artifact(store: Store) -> Artifact | None:
    """The `recommendations` of which the current lists are a copy."""
    return store.find("recommendations", published(store).get("version", "none"))


def dropped_users(store: Store) -> frozenset[str]:
    """The hashes of the users who were taken out of the current lists after those were made."""
    return frozenset(published(store).get(_DROPPED, "").split())


def marked_as_dropped(hashes: frozenset[str]) -> dict[str, str]:
    """The metadata that records those users. Its `rules` match none, so the next run makes the lists anew."""
    return {_DROPPED: " ".join(sorted(hashes)), "rules": fingerprint(sorted(hashes))}


def outdated_lists(store: Store) -> str | None:
    """A message if the published lists are not the champion's, as after a killed promotion."""
    if (champion := current_champion(store)) and published(store).get("bundle") != champion.bundle:
        return (
            f"{current_lists(store)} does not hold the champion's lists. "
            f"The next run mends that, and so does `rec-pipeline promote {champion.bundle}`."
        )
    return None


@contextmanager
def publishing(store: Store, lists: Artifact) -> Iterator[None]:
    """Wraps a change of champion, and then publishes `lists`, even if a signal interrupts the block."""
    try:
        yield
        publish(store, lists)
    except BaseException:
        with suppress(PipelineError):
            publish(store, lists)
        raise


def publish(store: Store, lists: Artifact) -> None:
    """Makes these the current lists, if they are the champion's.

    It checks the champion again after writing, so a slow writer cannot leave an older champion's lists.
    """
    candidates = [lists]
    while champion := current_champion(store):
        own = [one for one in candidates if one.inputs["bundle"] == champion.bundle]
        if not own or (published(store).get("version") == own[-1].version and not dropped_users(store)):
            return
        log_publication(store, own[-1])
        _copy_all(own[-1], store)
        if current_champion(store) == champion:
            return
        candidates = store.all("recommendations")


def _copy_all(lists: Artifact, store: Store) -> None:
    """The main file comes last, as its version says that all are in place."""
    (_, main), *others = list_parts(lists).items()
    places = {current_lists(store, kind): names for kind, names in others}
    for uri in set(further_lists(store)) - places.keys():
        files.remove(uri)
    for uri, names in (places | {current_lists(store): main}).items():
        _copy(lists, names, uri)


def _copy(lists: Artifact, names: list[str], uri: str) -> None:
    about = {"format": str(FORMAT), "version": lists.version, **lists.inputs}
    parts = (pq.ParquetFile(pa.BufferReader(lists.read(name))) for name in names)
    with files.scratch_folder() as folder:
        writer = None
        for part in parts:
            writer = writer or pq.ParquetWriter(folder / "lists", part.schema_arrow.with_metadata(about))
            for group in range(part.num_row_groups):
                writer.write_table(part.read_row_group(group))
        assert writer
        writer.close()
        files.move_in(folder / "lists", uri)
