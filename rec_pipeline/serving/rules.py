"""Serving rules: allowed and blocked items, excluded users, and the re-ranker."""

from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from rec_pipeline.config.outputs import RecommendSettings
from rec_pipeline.config.project import Project
from rec_pipeline.data.id_list import excluded_users, read_ids
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.roles import LISTED_ITEM
from rec_pipeline.errors import InputError
from rec_pipeline.storage.artifact import Artifact, fingerprint
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import published
from rec_pipeline.storage.store import Store

RULES_FILE = "_rules.json"
"""Beside the lists that follow them. Readers of a Parquet folder pass over such a name."""
_SETTINGS = {
    "allowed_items": ("recommend", "allow_items"),
    "blocked_items": ("recommend", "block_items"),
    "excluded_users": ("data", "exclude_users"),
}
"""For each field of `Rules`, the section and key of the setting that names its file."""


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

    @classmethod
    def in_force(cls, store: Store, project: Project) -> Self:
        """Each rule whose setting the project leaves out is that of the current lists. `null` lifts it."""
        lists, inherited = _current_lists(store), {}
        current = cls.model_validate_json(lists.read(RULES_FILE)) if lists else cls()
        for rule, (section, key) in _SETTINGS.items():
            settings = getattr(project, section)
            if getattr(settings, key) == "":  # As an unset shell variable leaves it.
                raise InputError(
                    f"{section}.{key} is empty. Name a file, or set it to null to lift the rule."
                )
            if key not in settings.model_fields_set:
                inherited[rule] = getattr(current, rule)
        return cls.read(project).model_copy(update=inherited)

    @property
    def digest(self) -> str:
        return fingerprint(self)

    def offered(self, item_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        allowed = True if self.allowed_items is None else _among(item_ids, self.allowed_items)
        return allowed & ~_among(item_ids, self.blocked_items)

    def excluded(self, user_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return _among(user_ids, self.excluded_users)

    def excludes(self, user_id: str | None) -> bool:
        """For one user, in constant time."""
        return user_id in self._excluded_set

    @cached_property
    def _excluded_set(self) -> frozenset[str]:
        return frozenset(self.excluded_users)


def rule_files(project: Project) -> list[str]:
    return [uri for section, key in _SETTINGS.values() if (uri := getattr(getattr(project, section), key))]


def _current_lists(store: Store) -> Artifact | None:
    """The newest lists stand in for a published file that is missing or damaged, so no rule is lost."""
    lists = store.find("recommendations", published(store).get("version", "none"))
    return lists or next(reversed(store.all("recommendations")), None)


def _among(ids: pa.Array | pa.ChunkedArray, listed: list[str]) -> np.ndarray:
    return numbers_in(ids, pa.array(listed, ids.type)) >= 0


def as_in_current_lists(store: Store, project: Project) -> Project:
    """What the project leaves unsaid in `recommend`, as with `--store` alone, is taken from those."""
    if not (lists := _current_lists(store)):
        return project
    kept = {key: value for key, value in lists.settings.items() if key == "k" or not project.data.events}
    recommend = RecommendSettings.model_validate(kept | project.recommend.model_dump(exclude_unset=True))
    return project.model_copy(update={"recommend": recommend})


def reranking_bundle(project: Project) -> Artifact | None:
    """The champion of the model that `recommend.rerank` names, if it has one."""
    if not (rerank := project.recommend.rerank):
        return None
    champion = current_champion(store := Store(project.store_of(rerank.model)))
    return store.open("bundle", champion.bundle) if champion else None
