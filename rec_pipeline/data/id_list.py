"""Lists of ids: the users who asked to be forgotten, and the items that may or may not be recommended."""

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.source import TableSettings
from rec_pipeline.data.reading.columns import Role, SchemaError, describe_columns, recognizer
from rec_pipeline.data.reading.listing import list_tables
from rec_pipeline.data.reading.opening import open_table
from rec_pipeline.data.reading.table import Table
from rec_pipeline.data.reading.values import as_text, is_blank
from rec_pipeline.data.roles import LISTED_USER
from rec_pipeline.data.summary import BadRow
from rec_pipeline.errors import InputError


def excluded_users(data: DataSettings) -> list[str]:
    return sorted(read_ids(data.exclude_users)) if data.exclude_users else []


def read_ids(uri: str, setting: str = "data.exclude_users", role: Role = LISTED_USER) -> list[str]:
    """The distinct ids, in file order, of a file with one id a line or of any table with that column.

    A row that cannot be read is an error, because its id would escape the list.
    """
    ids: dict[str, None] = {}
    for file in list_tables(uri, setting).files:
        with open_table(file.uri, TableSettings(), setting, recognizer({role: None})) as table:
            if not table.names:
                continue
            name = _id_column(table, setting, role)
            for batch in table.batches([name]):
                if len(batch.rejects):
                    raise InputError(f"{setting} has a bad row: {BadRow(**batch.rejects[:1].to_pylist()[0])}")
                values = batch.columns[name]
                texts = as_text(values.flatten() if table.holds_lists(name) else values)
                ids |= dict.fromkeys(texts.filter(~is_blank(texts)).to_pylist())
    return list(ids)


def _id_column(table: Table, setting: str, role: Role) -> str:
    names = table.own_names if len(table.own_names) == 1 else role.candidates(table)
    if not names or (len(names) > 1 and role.rank(names[0]) == role.rank(names[1])):
        found = (
            describe_columns(table)
            if table.named
            else f"It has {len(table.own_names)} columns and no header."
        )
        raise SchemaError(
            f"{table.uri} ({setting}) must hold one id a line, or have the header {role.name}_id. {found}"
        )
    return names[0]
