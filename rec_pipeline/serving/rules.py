"""Serving rules: allowed and blocked items, and excluded users."""

import json
import logging
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from rec_pipeline.config.outputs import LIST_SETTINGS, RecommendSettings
from rec_pipeline.config.project import Project
from rec_pipeline.data.id_list import excluded_users, read_ids
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.roles import LISTED_ITEM
from rec_pipeline.data.users import UserSet, hash_user
from rec_pipeline.errors import InputError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, fingerprint
from rec_pipeline.storage.current import dropped_users, published, published_artifact
from rec_pipeline.storage.erasures import ErasureLog, erasure_count
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)

RULES_FILE = "_rules.json"
"""Stored beside the lists that were made with these rules. Parquet readers skip names that start with `_`."""
_SETTINGS = {
    "allowed_items": ("recommend", "allow_items"),
    "blocked_items": ("recommend", "block_items"),
    "excluded_hashes": ("data", "exclude_users"),
}
"""For each field of `Rules`, the section and key of the setting that names its file."""


class Rules(BaseModel):
    allowed_items: list[str] | None = None
    blocked_items: list[str] = []
    excluded_hashes: list[str] = []
    """Hashes of the excluded and forgotten users' ids. A store must not hold the ids themselves."""

    @classmethod
    def read(cls, project: Project) -> Self:
        return cls._with_forgotten(project, {rule: _read_rule(rule, project) for rule in _SETTINGS})

    @classmethod
    def of_lists(cls, lists: Artifact | None) -> Self:
        """The rules stored with these lists. Release 0.1.0 stored unhashed ids, and only for a retriever."""
        stored = json.loads(lists.read(RULES_FILE)) if lists and lists.names(RULES_FILE) else {}
        return cls(**{"excluded_hashes": sorted(map(hash_user, stored.pop("excluded_users", [])))} | stored)

    @classmethod
    def of_current_lists(cls, store: Store) -> Self:
        """With the users whom a failed run took out of them."""
        rules = dict(cls.of_lists(_current_lists(store)))
        return cls(
            **rules | {"excluded_hashes": sorted(dropped_users(store).union(rules["excluded_hashes"]))}
        )

    @classmethod
    def in_force(cls, store: Store, project: Project, lenient: bool = False) -> Self:
        """The project's rules. An unset rule is inherited from the current lists, and `null` lifts it.

        With `lenient`, a rule whose file cannot be read is inherited too, with a warning.
        """
        rules = dict(cls.of_current_lists(store))
        for rule, (section, key) in _SETTINGS.items():
            settings = getattr(project, section)
            try:
                if key in settings.model_fields_set:
                    rules[rule] = _read_rule(rule, project)
            except InputError as error:
                if not lenient:
                    raise
                log.warning("%s.%s stays as it was. %s", section, key, error)
        return cls._with_forgotten(project, rules)

    @classmethod
    def _with_forgotten(cls, project: Project, rules: dict[str, Any]) -> Self:
        hashes = ErasureLog.read(Store(project.store)).forgotten.union(rules["excluded_hashes"])
        return cls(**rules | {"excluded_hashes": sorted(hashes)})

    @property
    def digest(self) -> str:
        return fingerprint(self)

    def offered(self, item_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return self.allowed(item_ids) & ~_among(item_ids, self.blocked_items)

    def allowed(self, item_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Whether or not they are blocked."""
        if self.allowed_items is None:
            return np.ones(len(item_ids), bool)
        return _among(item_ids, self.allowed_items)

    @cached_property
    def excluded(self) -> UserSet:
        return UserSet(frozenset(self.excluded_hashes))


def _read_rule(rule: str, project: Project) -> list[str] | None:
    allow, block = project.recommend.allow_items, project.recommend.block_items
    if rule == "excluded_hashes":
        return list(map(hash_user, excluded_users(project.data)))
    if rule == "blocked_items":
        return sorted(read_ids(block, "recommend.block_items", LISTED_ITEM)) if block else []
    allowed = sorted(read_ids(allow, "recommend.allow_items", LISTED_ITEM)) if allow else None
    if allowed == []:
        raise InputError(f"{allow} (recommend.allow_items) lists no item, so none could be recommended.")
    return allowed


def rules_state(store: Store, project: Project) -> object:
    """A cheap value that changes whenever the rules in force may have changed."""
    named = (getattr(getattr(project, section), key) for section, key in _SETTINGS.values())
    return (
        [files.list_files(uri) for uri in named if uri],
        published(store).get("rules"),
        erasure_count(store),
    )


def _current_lists(store: Store) -> Artifact | None:
    """The published lists, or the newest if that file is missing or damaged, so that no rule is lost."""
    return published_artifact(store) or next(reversed(store.all("recommendations")), None)


def _among(ids: pa.Array | pa.ChunkedArray, listed: list[str]) -> np.ndarray:
    return numbers_in(ids, pa.array(listed, ids.type)) >= 0


def as_in_current_lists(store: Store, project: Project) -> Project:
    """Fills unset `recommend` settings from the current lists. `rerank` only if just `--store` was given."""
    if not (lists := _current_lists(store)):
        return project
    kept = {
        key: value for key, value in lists.settings.items() if key in LIST_SETTINGS or not project.data.events
    }
    recommend = RecommendSettings.model_validate(kept | project.recommend.model_dump(exclude_unset=True))
    return project.model_copy(update={"recommend": recommend})
