"""The result of each test user, and what they add up to.

Ranks write the results of one row group at a time, so none waits for another and a rerun keeps them.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.outputs import EvaluationSettings
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.evaluation.baselines import chance
from rec_pipeline.evaluation.metrics import intervals, list_metrics, means
from rec_pipeline.storage import files

LIST_LENGTH = 10
BASELINES = {"popular": "popularity", "recent_popular": "recent_popularity"}
"""Each baseline's column of counts in the dataset's items."""

RESULTS = pa.schema(
    {
        "user": pa.int32(),
        "target": pa.int32(),
        "history_events": pa.int64(),
        "rank": pa.float64(),
        "choices": pa.float64(),  # As `baselines.chance` takes them.
        "list": pa.list_(pa.int64(), LIST_LENGTH),  # Numbered as the model's items are.
    }
    | {f"{baseline}_rank": pa.float64() for baseline in BASELINES}
)


def group_result(work: str, group: int) -> str:
    return files.join(work, f"group-{group:06d}.parquet")


def summarize(
    results: pa.Table, items: pa.Table, known: pa.ChunkedArray, settings: EvaluationSettings
) -> dict[str, Any]:
    """`items` are the dataset's, and `known` the ids of the model's."""
    ranks = results["rank"].to_numpy()
    baselines = {baseline: results[f"{baseline}_rank"].to_numpy() for baseline in BASELINES}
    lists = results["list"].combine_chunks().flatten().to_numpy().reshape(-1, LIST_LENGTH)
    popularity = np.append(items["popularity"].to_numpy(), 0)[numbers_in(known, items["item_id"])]
    new = numbers_in(items["item_id"].take(results["target"]), known) < 0
    return {
        "users": len(results),
        "metrics": means(ranks, settings.cutoffs)
        | list_metrics(lists, popularity)
        | {"new_item_share": float(new.mean()), "unreachable_share": float(np.isinf(ranks).mean())},
        "baselines": {name: means(theirs, settings.cutoffs) for name, theirs in baselines.items()},
        "intervals": {
            name: intervals(theirs, settings.cutoffs, settings.resamples)
            for name, theirs in {"model": ranks, **baselines}.items()
        },
        "chance": chance(results["choices"].to_numpy()),
    }


def readable_ranks(results: pa.Table, users: pa.Table, items: pa.Table) -> pa.Table:
    """Under the original ids, with a null rank where the target could not be recommended."""
    columns = {
        "user_id": users["user_id"].take(results["user"]),
        "item_id": items["item_id"].take(results["target"]),
        "history_events": results["history_events"],
    }
    for name in ("rank", *(f"{baseline}_rank" for baseline in BASELINES)):
        columns[name] = pc.if_else(pc.is_inf(results[name]), None, results[name]).cast(pa.int64())
    return pa.table(columns)
