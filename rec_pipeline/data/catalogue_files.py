"""The files of the item catalogue."""

from contextlib import AbstractContextManager

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.reading.columns import recognizer
from rec_pipeline.data.reading.listing import Listing, list_tables
from rec_pipeline.data.reading.opening import open_table
from rec_pipeline.data.reading.table import Table
from rec_pipeline.data.roles import CATALOGUE_ITEM, TITLE
from rec_pipeline.storage.files import FileInfo


def list_catalogue(data: DataSettings) -> Listing:
    """No files without `data.items`."""
    if data.items is None:
        return Listing([], [])
    others = [uri for uri in (data.events, *data.other_paths) if uri and uri != data.items]
    return list_tables(data.items, "data.items", recbole_suffix=".item", others=others)


def open_catalogue(file: FileInfo, data: DataSettings) -> AbstractContextManager[Table]:
    settings = data.catalogue
    known = recognizer({CATALOGUE_ITEM: settings.item_column, TITLE: settings.title_column})
    return open_table(file.uri, settings, "data.catalogue", known)
