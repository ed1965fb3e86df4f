"""The result of each test target, and what they add up to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.evaluation.lists import TargetRanks
from rec_pipeline.evaluation.metrics import ranks_of, with_null_misses

SHOWN = 10
SHORT_HISTORY = 5
HEAD_SHARE = 0.2
"""The items that are not among this share of the most popular are the tail."""
NEW_SHARE = 0.1
"""This share of the trained items, which appeared last, is new, and so are all that appeared after them."""
COUNTED_BASELINES = ("buy_again", "ease")
POPULAR_BASELINES = ("popular", "recent_popular")
BASELINES = (*POPULAR_BASELINES, *COUNTED_BASELINES)
OTHER_LISTS = "rank_in_"
"""Begins the column of a target's rank in a further list of `SHOWN` items."""
WITHOUT_VALIDATION = "without_validation"
"""Under `leave_one_out`: the same policy and histories, with counts of only the training events."""
SHAPES = ("diversity", "new_items", "both")


def rank_column(source: str) -> str:
    """Of a source or a baseline alone. The policy's is `rank`."""
    return "network_rank" if source == "model" else f"{source}_rank"


@dataclass(frozen=True)
class Ranks:
    """An evaluation's `ranks.parquet`. Its columns of ranks go by the names before their `_rank`."""

    table: pa.Table

    @cached_property
    def users(self) -> np.ndarray:
        """A number for the user of each target."""
        return self.table["user_id"].combine_chunks().dictionary_encode().indices.to_numpy()

    @cached_property
    def lists(self) -> np.ndarray:
        """A number for the list of each target."""
        times = self.table["target_time"].cast(pa.int64()).to_numpy()
        return ((np.diff(self.users, prepend=-1) != 0) | (np.diff(times, prepend=0) != 0)).cumsum()

    @property
    def names(self) -> list[str]:
        """`model` stands for the policy."""
        return [
            "model",
            *(one.removesuffix("_rank") for one in self.table.column_names if one.endswith("_rank")),
        ]

    @property
    def baselines(self) -> list[str]:
        return [name for name in BASELINES if name in self.names]

    def of(self, name: str = "model") -> TargetRanks:
        return TargetRanks(ranks_of(self.table, "rank" if name == "model" else f"{name}_rank"), self.lists)

    def in_list(self, name: str) -> TargetRanks | None:
        column = OTHER_LISTS + name
        return (
            TargetRanks(ranks_of(self.table, column), self.lists)
            if column in self.table.column_names
            else None
        )

    def where(self, keep: np.ndarray) -> "Ranks":
        return Ranks(self.table.filter(keep))

    def count_users(self) -> int:
        return int(self.users.max(initial=-1)) + 1

    def slices(self) -> dict[str, np.ndarray]:
        """Which targets belong to each slice."""
        table, cold = self.table, self.table["cold_item"].to_numpy()
        found = {
            "short_histories": table["history_events"].to_numpy() <= SHORT_HISTORY,
            "tail_items": table["tail_item"].to_numpy() & ~cold,
            "new_items": table["new_item"].to_numpy(),
            "cold_items": cold,
        }
        if "repeat" in table.column_names:
            found |= {"repeats": table["repeat"].to_numpy(), "new_to_user": ~table["repeat"].to_numpy()}
        return found


def readable_ranks(
    results: pa.Table, users: pa.Table, items: pa.Table, known: pa.ChunkedArray, learned: pa.ChunkedArray
) -> Ranks:
    """Under the original ids, with a null rank for a miss.

    The network can score the `known` items, and has been trained on the `learned` ones.
    """
    numbers, targets = results["target"].to_numpy(), items["item_id"].take(results["target"])
    trained = np.flatnonzero(items["train_events"].to_numpy())  # Items are numbered by first appearance.
    columns = {
        "user_id": users["user_id"].take(results["user"]),
        "item_id": targets,
        "target_time": results["target_time"].cast(pa.timestamp("us", "UTC")),
        "history_events": results["history_events"],
        "repeat": results["repeat"],
        "bought_before": results["bought_before"],
        "unknown_item": numbers_in(targets, known) < 0,
        "cold_item": numbers_in(targets, learned) < 0,
        "new_item": numbers >= trained[int(len(trained) * (1 - NEW_SHARE))],
        "tail_item": standing(items)[numbers] >= HEAD_SHARE,
        "top_items": results["top_items"],
    }
    ranked = (name for name in results.column_names if name.endswith("rank") or name.startswith(OTHER_LISTS))
    return Ranks(pa.table(columns | {name: with_null_misses(results[name].to_numpy()) for name in ranked}))


def standing(items: pa.Table) -> np.ndarray:
    """For each item, the share of the items with events that had more of them. The last entry serves -1."""
    counts = np.append(items["popularity"].to_numpy(), 0)
    ascending = np.sort(counts[counts > 0])
    return 1 - ascending.searchsorted(counts, side="right") / len(ascending)
