"""A list of user ids, such as those who asked to be forgotten."""

from rec_pipeline.config.source import TableSettings
from rec_pipeline.data.reading.columns import SchemaError, describe_columns, recognizer
from rec_pipeline.data.reading.listing import list_tables
from rec_pipeline.data.reading.opening import open_table
from rec_pipeline.data.reading.table import Table
from rec_pipeline.data.reading.values import as_text, is_blank
from rec_pipeline.data.roles import LISTED_USER
from rec_pipeline.data.summary import BadRow
from rec_pipeline.errors import InputError

_SETTING = "data.exclude_users"


def read_ids(uri: str) -> list[str]:
    """The distinct ids, in file order, of a file with one id a line or of any table with a user column.

    A row that cannot be read is an error, because the user in it would stay in the data.
    """
    ids: dict[str, None] = {}
    for file in list_tables(uri, _SETTING).files:
        with open_table(file.uri, TableSettings(), _SETTING, recognizer({LISTED_USER: None})) as table:
            if not table.names:
                continue
            name = _id_column(table)
            for batch in table.batches([name]):
                if len(batch.rejects):
                    raise InputError(
                        f"{_SETTING} has a bad row: {BadRow(**batch.rejects[:1].to_pylist()[0])}"
                    )
                values = batch.columns[name]
                texts = as_text(values.flatten() if table.holds_lists(name) else values)
                ids |= dict.fromkeys(texts.filter(~is_blank(texts)).to_pylist())
    return list(ids)


def _id_column(table: Table) -> str:
    names = table.own_names if len(table.own_names) == 1 else LISTED_USER.candidates(table)
    if not names or (len(names) > 1 and LISTED_USER.rank(names[0]) == LISTED_USER.rank(names[1])):
        found = (
            describe_columns(table)
            if table.named
            else f"It has {len(table.own_names)} columns and no header."
        )
        raise SchemaError(
            f"{table.uri} ({_SETTING}) must hold one id a line, or have the header user_id. {found}"
        )
    return names[0]
