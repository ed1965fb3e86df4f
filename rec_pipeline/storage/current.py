"""The one place where downstream jobs find the champion's lists."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, Artifact
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.store import Store


def current_lists(store: Store) -> str:
    """One file, because a single file can be replaced atomically both on a disk and in a bucket."""
    return files.join(store.uri, "current", "recommendations.parquet")


def published(store: Store) -> dict[str, str]:
    """The `version`, `bundle` and `rules` of the current lists; nothing if there are none."""
    with suppress(FileNotFoundError, pa.ArrowException), files.open_read(current_lists(store)) as file:
        return {key.decode(): value.decode() for key, value in (pq.read_schema(file).metadata or {}).items()}
    return {}


def publish(store: Store, made: Artifact | None = None) -> None:
    """Brings the current lists up to the champion: `made` if they are its lists, else its latest.

    It looks again after writing, so that a writer with an older champion never has the last word.
    """
    while champion := current_champion(store):
        now = published(store)
        if not made or made.manifest.recipe.inputs["bundle"] != champion.bundle:
            own = [
                one
                for one in store.all("recommendations")
                if one.manifest.recipe.inputs["bundle"] == champion.bundle
            ]
            if not own or now.get("bundle") == champion.bundle:
                return
            made = own[-1]
        if now.get("version") == made.version:
            return
        _copy(made, current_lists(store))
        made = None


def _copy(lists: Artifact, uri: str) -> None:
    about = {"format": str(FORMAT), "version": lists.version, **lists.manifest.recipe.inputs}
    parts = (pq.ParquetFile(pa.BufferReader(lists.read(name))) for name in lists.names("part-"))
    with files.scratch_folder() as folder:
        writer = None
        for part in parts:
            writer = writer or pq.ParquetWriter(folder / "lists", part.schema_arrow.with_metadata(about))
            for group in range(part.num_row_groups):
                writer.write_table(part.read_row_group(group))
        assert writer
        writer.close()
        files.move_in(folder / "lists", uri)
