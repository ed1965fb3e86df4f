"""The published lists as a server's memory of its own answers. A blend takes milliseconds for each."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline.serving.rules import Rules
from rec_pipeline.serving.shared_arrays import Arrays, shared_arrays
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.current import published_artifact
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.bundle import Bundle, Night
from rec_pipeline.tasks.recommend.item_columns import digest_of
from rec_pipeline.tasks.recommend.known_users import KnownUsers
from rec_pipeline.tasks.recommend.policy import Lists
from rec_pipeline.tasks.recommend.sources.base import REASONS, Reasons, reason_names

SERVED = "_served/"
"""The folder with a blend's `for_you` lists and their reasons: a row for each user, with items by number."""
_LISTS = {"items": np.int32, "scores": np.float32, "sources": np.uint8, "causes": np.int32}
_FLAGS = ("personalized", "held_out")


def as_served(user_ids: pa.Array, found: Lists) -> pa.Table:
    assert found.reasons
    arrays = (found.items, found.scores, found.reasons.sources, found.reasons.items)
    columns = {
        name: pa.FixedSizeListArray.from_arrays(values.ravel().astype(kind), values.shape[1])
        for (name, kind), values in zip(_LISTS.items(), arrays, strict=True)
    }
    flags = {name: getattr(found, name) for name in _FLAGS}
    return pa.table({"user_id": user_ids, **columns, **flags}, metadata={"reasons": ",".join(reason_names())})


@dataclass(frozen=True)
class NightlyLists:
    arrays: Arrays
    """With the rows of the `KnownUsers`."""

    @classmethod
    def find(cls, store: Store, bundle: Bundle, night: Night, rules: Rules, users: KnownUsers) -> Self | None:
        """The published lists, if the bundle would give exactly those."""
        lists = published_artifact(store)
        if not (lists and lists.names(SERVED) and _agree(lists, bundle, night, rules)):
            return None
        k = min(lists.settings["k"], len(bundle.items))
        return cls(shared_arrays("lists", [lists.folder, users.key], lambda: _read(lists, users, k)))

    def of(self, row: int, k: int) -> Lists | None:
        """None if they have no list that long for the user."""
        if k > self.arrays["items"].shape[1] or self.arrays["items"][row, 0] < 0:
            return None
        items, scores, sources, causes = (self.arrays[name][row : row + 1, :k] for name in _LISTS)
        flags = {name: self.arrays[name][row : row + 1] for name in _FLAGS}
        return Lists(np.full(1, np.inf), items, scores, reasons=Reasons(sources, causes), **flags)


def _read(lists: Artifact, users: KnownUsers, k: int) -> Arrays:
    found: Arrays = {name: np.zeros((len(users.ids), k), kind) for name, kind in _LISTS.items()}
    found |= {name: np.zeros(len(users.ids), bool) for name in _FLAGS}
    found["items"][:] = -1
    for name in lists.names(SERVED):
        file = pq.ParquetFile(pa.BufferReader(lists.read(name)))
        reasons = _renumbered_reasons(file.schema_arrow)
        for part in (one for n in range(file.num_row_groups) for one in file.read_row_group(n).to_batches()):
            rows = users.rows(part["user_id"])
            for column, values in found.items():
                own = part[column].flatten() if column in _LISTS else part[column]
                own = own.to_numpy(zero_copy_only=False).reshape(len(rows), *values.shape[1:])
                values[rows[rows >= 0]] = (reasons[own] if column == "sources" else own)[rows >= 0]
    return found


def _renumbered_reasons(schema: pa.Schema) -> np.ndarray:
    """The rank that wrote the file may have had other plug-ins than this process."""
    theirs, ours = (schema.metadata or {}).get(b"reasons", b"").decode(), reason_names()
    names = theirs.split(",") if theirs else REASONS
    return np.array([ours.index(name if name in ours else "unknown") for name in names], np.uint8)


def _agree(lists: Artifact, bundle: Bundle, night: Night, rules: Rules) -> bool:
    theirs, ranker, settings = Rules.of_lists(lists), bundle.reranker, bundle.settings
    candidates = lists.settings.get("rerank", {}).get("candidates")
    if ranker and not lists.settings["k"] <= ranker.candidates == candidates:
        return False
    ours = {
        "bundle": bundle.artifact.version,
        "dataset": night.dataset.version,
        "sources": night.sources and night.sources.version,
        "ranker": ranker and ranker.version,
    }
    if settings.filters or settings.diversity:
        ours["columns"] = digest_of(bundle.columns)
    shaping = {"holdout", "filters", "diversity", "new_items"}
    stored = type(settings).model_validate(lists.settings)
    return (
        all(lists.inputs.get(role) == version for role, version in ours.items())
        and stored.model_dump(include=shaping) == settings.model_dump(include=shaping)
        and (theirs.allowed_items, theirs.blocked_items) == (rules.allowed_items, rules.blocked_items)
    )
