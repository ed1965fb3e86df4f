"""Which items may be recommended, and whose histories may not be used."""

from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from rec_pipeline.config.project import Project
from rec_pipeline.data.id_list import excluded_users, read_ids
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.roles import LISTED_ITEM
from rec_pipeline.errors import InputError
from rec_pipeline.storage.artifact import fingerprint


class Rules(BaseModel):
    allowed_items: list[str] | None = None
    blocked_items: list[str] = []
    excluded_users: list[str] = []

    @classmethod
    def read(cls, project: Project) -> Self:
        allow, block = project.recommend.allow_items, project.recommend.block_items
        allowed = sorted(read_ids(allow, "recommend.allow_items", LISTED_ITEM)) if allow else None
        if allowed == []:
            raise InputError(f"{allow} (recommend.allow_items) lists no item, so none could be recommended.")
        blocked = sorted(read_ids(block, "recommend.block_items", LISTED_ITEM)) if block else []
        return cls(allowed_items=allowed, blocked_items=blocked, excluded_users=excluded_users(project.data))

    @property
    def digest(self) -> str:
        return fingerprint(self)

    def offered(self, item_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        allowed = True if self.allowed_items is None else _among(item_ids, self.allowed_items)
        return allowed & ~_among(item_ids, self.blocked_items)

    def excluded(self, user_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return _among(user_ids, self.excluded_users)


def _among(ids: pa.Array | pa.ChunkedArray, listed: list[str]) -> np.ndarray:
    return numbers_in(ids, pa.array(listed, ids.type)) >= 0
