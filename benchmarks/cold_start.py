"""Recall on items that training never saw, with and without their titles.

    python -m benchmarks.cold_start DATA [PRESET ...]

A seeded tenth of Beauty's items is hidden: their events are removed, unless one is a user's test target.
Those targets are then ranked against the whole catalogue.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.command import catalogue_of, run, show

HIDDEN_SHARE = 0.1


def hide_items(events: pd.DataFrame) -> pd.DataFrame:
    hidden = events["item_id"].isin(
        events["item_id"].drop_duplicates().sample(frac=HIDDEN_SHARE, random_state=0)
    )
    last = ~events.sort_values("timestamp", kind="stable").duplicated("user_id", keep="last")
    events = events[~hidden | last.sort_index()]
    # With fewer than 3 events a user is not held out, and the last one would train.
    return events[events.groupby("user_id")["item_id"].transform("size") >= 3]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measures recall on items that are hidden from training.")
    parser.add_argument("data", type=Path, help="holds beauty/events.csv and beauty/items.csv")
    parser.add_argument("presets", nargs="*", default=["beauty-text", "beauty-sasrec"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "events.csv")
        hide_items(pd.read_csv(arguments.data / "beauty/events.csv")).to_csv(log, index=False)
        for preset in arguments.presets:
            result = run(log, Path(folder, preset), [catalogue_of(arguments.data)], preset)
            cold, ranked = result["slices"]["cold_items"], result["item_embeddings"]["items"]
            show(
                preset=preset,
                cold_targets=cold["users"],
                ranked_items=ranked,
                cold_recall=round(cold["model"]["recall@10"], 4),
                times_chance=round(cold["model"]["recall@10"] * ranked / 10, 1),
                overall_ndcg=round(result["metrics"]["ndcg@10"], 4),
            )
