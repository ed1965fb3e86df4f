"""All columns of the catalogue, as filters read them: each cell is a list of texts."""

import hashlib
import logging
from functools import lru_cache, partial

import pyarrow as pa

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.project import Project
from rec_pipeline.data.catalogue import Catalogue, Column, read_catalogue
from rec_pipeline.data.catalogue_copy import CATALOGUE, without_users
from rec_pipeline.data.hashing import hash_texts
from rec_pipeline.data.reading.table import Faults, is_list
from rec_pipeline.data.reading.typed import as_categories, lengths_of
from rec_pipeline.data.roles import USER, USER_ENDING
from rec_pipeline.data.users import UserSet
from rec_pipeline.errors import PipelineError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.current import published_artifact
from rec_pipeline.storage.erasures import ErasureLog
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)

_PROSE_BYTES = 300
"""A column with more in a cell, on average, is too large to copy every night."""
_READ_BEFORE: set[str] = set()
_CELLS = pa.large_list(pa.string())


def as_cells(values: pa.Array, separator: str) -> tuple[pa.Array, Faults]:
    """Vectors and lists of records become null, which no other cell is."""
    inner = values.type.value_type if is_list(values.type) else None
    if pa.types.is_nested(inner or values.type) or (inner and pa.types.is_floating(inner)):
        return pa.nulls(len(values), _CELLS), {}
    return as_categories(values, separator)


def read_item_columns(project: Project) -> pa.Table | None:
    """The ids first, and then the other columns under their own names. None without `data.items`."""
    if not (data := project.data).items:
        return None
    catalogue = read_catalogue(data)
    names = (catalogue.detected.get("title_column"), *_kept(catalogue, project))
    erased = UserSet(ErasureLog.read(Store(project.store)).erased)
    return _read(catalogue, data, tuple(filter(None, names)), project.features.category_separator, erased)


def _kept(catalogue: Catalogue, project: Project) -> list[str]:
    """A bundle must hold nothing of a user. So of a catalogue that is a log, only what settings name."""
    data, recommend, features = project.data, project.recommend, project.features
    of_users = [
        name
        for name in catalogue.other_columns
        if USER.rank(name) or USER_ENDING.rank(name) or name == data.source.user_column
    ]
    names = [name for name in catalogue.other_columns if name not in of_users]
    is_the_log = data.events and data.items and files.normalize(data.events) == files.normalize(data.items)
    if is_the_log or (of_users and catalogue.repeats > len(catalogue.rows) / 10):
        diversity = [recommend.diversity.column] if recommend.diversity else []
        named = [*recommend.filters, *diversity, *(features.categories or ()), *(features.numbers or ())]
        names = [
            name for name in names if any(f"{one}:".lower().startswith(f"{name}:".lower()) for one in named)
        ]
    return names


@lru_cache(1)
def _read(
    catalogue: Catalogue, data: DataSettings, names: tuple[object, ...], separator: str, erased: UserSet
) -> pa.Table:
    """`catalogue` is the same object while the files are unchanged."""
    read = partial(as_cells, separator=separator)
    columns = [Column(str(name), "data.items", read) for name in names]
    rows = read_catalogue(data, columns).rows.sort_by("item_id")
    named = {str(catalogue.detected["item_column"]): rows["item_id"]}
    for column in columns:
        if (cells := rows[column.key]).null_count < len(cells) and cells.nbytes < _PROSE_BYTES * len(cells):
            named[column.name] = cells
    return without_users(pa.table(named).combine_chunks(), erased)


def stored_item_columns(artifact: Artifact | None) -> pa.Table | None:
    return read_parquet(artifact, CATALOGUE) if artifact and artifact.names(CATALOGUE) else None


def item_columns_in_force(store: Store, project: Project, bundle: Artifact) -> pa.Table | None:
    """The project's catalogue as it is now. Without one, that of the current lists or of the bundle.

    The copy also stands in for a catalogue that this process has never been able to read. Later it would
    bring back an older stock, so then the error stands, and a server keeps what it has.
    """
    try:
        if project.data.items:
            columns = read_item_columns(project)
            _READ_BEFORE.add(project.data.items)
            return columns
    except PipelineError as error:
        if project.data.items in _READ_BEFORE:
            raise
        log.warning("Filters read the stored copy of the catalogue. %s", error)
    lists = published_artifact(store)
    return stored_item_columns(lists if lists and lists.names(CATALOGUE) else bundle)


def digest_of(columns: pa.Table | None) -> str | None:
    if columns is None:
        return None
    digest = hashlib.sha256(repr(columns.column_names).encode())
    for column in columns.columns:
        values = column.combine_chunks()
        if is_list(values.type):
            digest.update(lengths_of(values).tobytes())
            values = values.flatten()
        digest.update(hash_texts(values.fill_null("")).tobytes())
    return digest.hexdigest()[:16]
