"""The copy of the catalogue that a bundle and its lists keep, and how erased users are taken out of it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.columns import plain
from rec_pipeline.data.reading.table import is_list, matches
from rec_pipeline.data.roles import OTHER_PARTY, USER, USER_ENDING
from rec_pipeline.data.users import UserSet

CATALOGUE = "_catalogue.parquet"
"""The items' ids, and columns whose cells are lists of texts."""
_COMMON_VALUE = r"^([\pL -]*|[-+]?\d{1,7}([.,]\d+)?)$|\s"
"""Words and small numbers. A colour or a price can equal a user's id by chance."""


def without_users(columns: pa.Table, users: UserSet) -> pa.Table:
    """Without the users' ids, as of a seller. The same object if it holds none.

    >>> shop = pa.table({"sku": ["a", "b"], "seller": [["7", "8"], ["9"]], "price": [["7"], ["7"]]})
    >>> without_users(shop, UserSet.of(["7"])).to_pydict()
    {'sku': ['a', 'b'], 'seller': [['8'], ['9']], 'price': [['7'], ['7']]}
    """
    for number, name in enumerate(columns.column_names if users else ()):
        if not is_list(columns[name].type):
            continue
        cells = columns[name].combine_chunks()
        values = cells.flatten().drop_null().unique()
        values = values if _names_people(name) else values.filter(~matches(values, _COMMON_VALUE))
        if len(found := values.filter(users.among(values))):
            columns = columns.set_column(number, name, _without(cells, found))
    return columns


def _names_people(column: str) -> bool:
    is_user = any(role.tier_of_ending(column) is not None for role in (USER, USER_ENDING))
    return is_user or bool(OTHER_PARTY.search(plain(column)) or re.search(r"(ed|[\W_])by$", column.lower()))


def _without(cells: pa.Array, values: pa.Array) -> pa.Array:
    kept = pc.invert(pc.is_in(cells.flatten(), values))
    lengths = np.bincount(pc.list_parent_indices(cells).filter(kept).to_numpy(), minlength=len(cells))
    return pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), cells.flatten().filter(kept))
