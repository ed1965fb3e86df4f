"""The column that a setting of `data.source` stands for: a name, several names, or an SQL expression."""

import re
from contextlib import suppress

from rec_pipeline.config.source import EventSource
from rec_pipeline.data.reading.columns import MissingColumn, Role, named_column, plain, require_column
from rec_pipeline.data.reading.lists import merge
from rec_pipeline.data.reading.sql import Expression
from rec_pipeline.data.reading.table import Table, is_list

_SQL = re.compile(r"""(?i)[(\[*+'"]|\|\||::|\s[-/%]+\s|^-|^case\s""")


def set_column(table: Table, role: Role, chosen: str, source: EventSource) -> str:
    """Of several names, each row has the first that is filled."""
    names = set_columns(table, role, chosen, source)
    return merge(table, ", ".join(names), names) if len(names) > 1 else names[0]


def set_columns(table: Table, role: Role, chosen: str, source: EventSource) -> list[str]:
    """One column, or of `a, b` those that the file has."""
    setting = f"{table.section}.{role.name}_column"
    if chosen in table.names or (plain(chosen) in map(plain, table.names) and not chosen.startswith("-")):
        return [require_column(table, role, chosen)]
    if _SQL.search(chosen):
        expression = Expression(table, chosen, setting, source)
        table.derive(chosen, expression.inputs, expression, chosen if is_list(expression.type) else None)
        return [chosen]
    names = []
    for name in chosen.split(",") if "," in chosen else ():
        with suppress(MissingColumn):
            names.append(named_column(table, name.strip(), setting))
    return names or [named_column(table, chosen, setting)]
