"""A dataset's users with their histories, as flat arrays that a server's workers share."""

import numpy as np
import pyarrow as pa

from rec_pipeline.data.hashing import hash_text
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.users import UserSet
from rec_pipeline.serving.shared_arrays import Arrays, shared_arrays
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet

_COLUMN = "event_"


class KnownUsers:
    def __init__(self, dataset: Artifact, item_ids: pa.Array, excluded: UserSet, numbering: object) -> None:
        """Items are numbered as in `item_ids`, which the JSON value `numbering` identifies."""
        self.key = [dataset.folder, numbering]  # An erasure changes the folder, and not the version.
        """Identifies the rows of users and the numbers of items, for other shared arrays that follow them."""
        own = shared_arrays("histories", self.key, lambda: _read(dataset, item_ids))
        columns = {name.removeprefix(_COLUMN): one for name, one in own.items() if name.startswith(_COLUMN)}
        self.histories = Sequences(own["users"], own["offsets"], own["items"], own["times"], columns)
        ids = pa.StringArray.from_buffers(
            len(self.histories), pa.py_buffer(own["id_offsets"]), pa.py_buffer(own["id_bytes"])
        )
        self.ids = Vocabulary(ids, (own["id_hashes"], own["id_order"]))
        """In the order of `histories`, excluded users included."""
        self._excluded = excluded

    def rows(self, user_ids: pa.Array) -> np.ndarray:
        """Each user's row or -1, excluded or not. It is quickest for a run of users in their own order."""
        if len(first := self.ids.numbers(user_ids[:1])) and first[0] >= 0:
            run = self.ids.ids.slice(first[0], len(user_ids))
            if run.equals(user_ids):
                return np.arange(first[0], first[0] + len(run))
        return self.ids.numbers(user_ids)

    def row(self, user_id: str | None) -> int | None:
        """The user's row in `histories`. An unknown or excluded user has none."""
        if user_id is None or user_id in self._excluded:
            return None
        hashes, order = self.ids.index  # For one id, Arrow's kernels take longer than all the rest.
        rows = order[hashes.searchsorted(hash_text(user_id)) :][:1].tolist()
        return rows[0] if rows and self.ids.ids[rows[0]].as_py() == user_id else None


def _read(dataset: Artifact, item_ids: pa.Array) -> Arrays:
    numbers = numbers_in(read_parquet(dataset, "items.parquet", ["item_id"])["item_id"], item_ids)
    arrays = _histories(Shards(dataset, "histories"), numbers.astype(np.int32))
    ids = read_parquet(dataset, "users.parquet")["user_id"].combine_chunks().take(arrays["users"])
    hashes, order = Vocabulary(ids := ids.cast(pa.string())).index
    _, offsets, text = ids.buffers()
    return arrays | {
        "id_offsets": np.frombuffer(offsets, np.int32),
        "id_bytes": np.frombuffer(text, np.uint8),
        "id_hashes": hashes,
        "id_order": order,
    }


def _histories(shards: Shards, numbers: np.ndarray) -> Arrays:
    """Fills arrays of the final size, because joining the row groups would take twice the memory."""
    events = sum(group.events for group in shards.groups)
    users, offsets = np.empty(shards.rows, np.int32), np.zeros(shards.rows + 1, np.int64)
    flat: Arrays = {"items": np.empty(events, np.int32), "times": np.empty(events, np.int64)}
    row = 0
    for _, table in shards.scan():
        part, start = Sequences.from_arrow(table).renumber(numbers), offsets[row]
        users[row : row + len(part)] = part.users
        offsets[row : row + len(part) + 1] = start + part.offsets
        columns = {_COLUMN + name: values for name, values in part.columns.items()}
        for name, values in {"items": part.items, "times": part.times, **columns}.items():
            if name not in flat:
                flat[name] = np.empty(events, values.dtype)
            flat[name][start : start + len(values)] = values
        row += len(part)
    return {"users": users, "offsets": offsets, **flat}
