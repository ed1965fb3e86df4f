"""Lists of the same model and night, which mostly still hold after more ids were blocked or excluded."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.errors import PipelineError
from rec_pipeline.launch.rank.worker import part_name
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EarlierLists:
    artifact: Artifact
    newly_blocked: pa.Array

    @classmethod
    def find(cls, store: Store, recipe: Recipe, rules: Rules) -> Self | None:
        """The latest that differ from the recipe only in their exclusions, and in blocking fewer items."""
        blocked = set(rules.blocked_items)
        try:
            for lists in reversed(store.all("recommendations")):
                if lists.manifest.recipe.with_more({"rules": rules.digest}, {}).version == recipe.version:
                    theirs = Rules.of_lists(lists)
                    if theirs.allowed_items == rules.allowed_items and blocked >= set(theirs.blocked_items):
                        return cls(lists, pa.array(blocked - set(theirs.blocked_items), pa.string()))
        except PipelineError as error:  # Damage to old lists must not hold up a recall.
            log.warning("No earlier lists are reused. %s", error)
        return None

    def still_valid(
        self, part: int, user_ids: pa.Array, like: Mapping[str, pa.Table]
    ) -> dict[str, pa.Table] | None:
        """By folder, the part's rows of those of these users who have no newly blocked item in any list."""
        names = {folder: part_name(folder, part) for folder in like}
        if not self.artifact.manifest.files.keys() >= set(names.values()):
            return None
        try:
            tables = {folder: read_parquet(self.artifact, name) for folder, name in names.items()}
        except PipelineError as error:
            log.warning("Some earlier lists are not reused. %s", error)
            return None
        # The metadata says how reasons are numbered, which depends on the installed plug-ins.
        if any((one.schema.metadata or {}) != (like[f].schema.metadata or {}) for f, one in tables.items()):
            return None
        users = tables[""]["user_id"].unique()
        users = users.filter(pc.is_in(users, user_ids))
        for rows in (one for one in tables.values() if "item_id" in one.column_names):
            affected = rows["user_id"].filter(pc.is_in(rows["item_id"], self.newly_blocked))
            users = users.filter(pc.invert(pc.is_in(users, affected)))
        return {folder: rows.filter(pc.is_in(rows["user_id"], users)) for folder, rows in tables.items()}
