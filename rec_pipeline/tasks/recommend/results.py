"""The result of each test user, and what they add up to.

Ranks write the results of one row group at a time, so none waits for another and a rerun keeps them.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.outputs import EvaluationSettings
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.evaluation.baselines import chance
from rec_pipeline.evaluation.facts import Slice
from rec_pipeline.evaluation.metrics import intervals, list_metrics, means, ranks_of
from rec_pipeline.tasks.recommend.facts import PopularityShares, RecommenderEvaluationFacts, RerankingFacts

LIST_LENGTH = 10
SHORT_HISTORY = 5
HEAD_SHARE = 0.2
"""The items that are not among this share of the most popular are the tail."""
NEW_SHARE = 0.1
"""This share of the trained items, which appeared last, is new, and so are all that appeared after them."""
BASELINES = {"popular": "popularity", "recent_popular": "recent_popularity"}
"""Each baseline's column of counts in the dataset's items."""
RANK_COLUMNS = {"model": "rank"} | {baseline: f"{baseline}_rank" for baseline in BASELINES}

RESULTS = pa.schema(
    {
        "user": pa.int32(),
        "target": pa.int32(),
        "target_time": pa.int64(),
        "history_events": pa.int64(),
        "rank": pa.float64(),
        "other_time_rank": pa.float64(),  # At the request time that the settings do not name.
        "choices": pa.float64(),  # As `baselines.chance` takes them.
        "list": pa.list_(pa.int64(), LIST_LENGTH),  # Numbered as the model's items are.
    }
    | {f"{baseline}_rank": pa.float64() for baseline in BASELINES}
)


def summarize(
    results: pa.Table, ranks: pa.Table, items: pa.Table, known: pa.ChunkedArray, settings: EvaluationSettings
) -> RecommenderEvaluationFacts:
    """`ranks` are the readable ones, `items` the dataset's, and `known` the ids of the model's."""
    everyone = {name: ranks_of(ranks, column) for name, column in RANK_COLUMNS.items()}
    lists = results["list"].combine_chunks().flatten().to_numpy().reshape(-1, LIST_LENGTH)
    popularity = np.append(items["popularity"].to_numpy(), 0)
    listed = np.append(numbers_in(known, items["item_id"]), -1)

    def sliced(among: np.ndarray) -> Slice:
        scores = {name: means(own[among], settings.cutoffs) for name, own in everyone.items() if among.any()}
        return Slice(targets=int(among.sum()), scores=scores)

    return RecommenderEvaluationFacts(
        targets=len(results),
        unit=RETRIEVAL.unit,
        metrics=means(everyone["model"], settings.cutoffs)
        | list_metrics(lists, popularity[listed[:-1]])
        | {
            "new_item_share": float(ranks["cold_item"].to_numpy().mean()),
            "unreachable_share": float(np.isinf(everyone["model"]).mean()),
        },
        baselines={name: means(everyone[name], settings.cutoffs) for name in BASELINES},
        intervals={
            name: intervals(theirs, settings.cutoffs, settings.resamples) for name, theirs in everyone.items()
        },
        chance=chance(results["choices"].to_numpy()),
        slices={group: sliced(among) for group, among in slices(ranks).items()},
        by_popularity=PopularityShares(
            listed=_by_fifth(listed[lists[lists >= 0]], items),
            targets=_by_fifth(results["target"].to_numpy(), items),
        ),
    )


def by_request_time(results: pa.Table, settings: EvaluationSettings) -> dict[str, dict[str, float]]:
    """The metrics of a model that reads times, at both."""
    other = "as_of" if settings.request_time == "target" else "target"
    columns = {settings.request_time: "rank", other: "other_time_rank"}
    return {time: means(results[column].to_numpy(), settings.cutoffs) for time, column in columns.items()}


def readable_ranks(
    results: pa.Table, users: pa.Table, items: pa.Table, known: pa.ChunkedArray, learned: pa.ChunkedArray
) -> pa.Table:
    """Under the original ids, with a null rank where the target could not be recommended.

    The model can score the `known` items, and has been trained on the `learned` ones.
    """
    targets = items["item_id"].take(results["target"])
    trained = np.flatnonzero(items["train_events"].to_numpy())  # Items are numbered by first appearance.
    standing = _standing(items)[results["target"].to_numpy()]
    listed = results["list"].combine_chunks().flatten().to_numpy().reshape(-1, LIST_LENGTH)
    offsets = np.append(0, (listed >= 0).sum(1).cumsum())
    columns = {
        "user_id": users["user_id"].take(results["user"]),
        "item_id": targets,
        "target_time": results["target_time"].cast(pa.timestamp("us", "UTC")),
        "history_events": results["history_events"],
        "unknown_item": numbers_in(targets, known) < 0,
        "cold_item": numbers_in(targets, learned) < 0,
        "new_item": results["target"].to_numpy() >= trained[int(len(trained) * (1 - NEW_SHARE))],
        "tail_item": standing >= HEAD_SHARE,
        "top_items": pa.ListArray.from_arrays(offsets, known.combine_chunks().take(listed[listed >= 0])),
    }
    for name in RANK_COLUMNS.values():
        columns[name] = pc.if_else(pc.is_inf(results[name]), None, results[name]).cast(pa.int64())
    return pa.table(columns)


def slices(ranks: pa.Table) -> dict[str, np.ndarray]:
    """Which of the readable ranks' users belong to each slice."""
    cold = ranks["cold_item"].to_numpy()
    return {
        "short_histories": ranks["history_events"].to_numpy() <= SHORT_HISTORY,
        "tail_items": ranks["tail_item"].to_numpy() & ~cold,
        "new_items": ranks["new_item"].to_numpy(),
        "cold_items": cold,
    }


def _standing(items: pa.Table) -> np.ndarray:
    """For each item, the share of the items with events that had more of them. The last entry serves -1."""
    counts = np.append(items["popularity"].to_numpy(), 0)
    ascending = np.sort(counts[counts > 0])
    return 1 - ascending.searchsorted(counts, side="right") / len(ascending)


def _by_fifth(numbers: np.ndarray, items: pa.Table) -> list[float]:
    """How these items spread over the fifths of the catalogue, the most popular first."""
    fifths = np.minimum((_standing(items)[numbers] * 5 + 1e-9).astype(int), 4)
    return (np.bincount(fifths, minlength=5) / max(len(numbers), 1)).tolist()


def summarize_reranked(results: pa.Table, candidates: int, settings: EvaluationSettings) -> RerankingFacts:
    """From each test user's `rank` after re-ranking, and `retriever_rank` before it."""
    ranks = ranks_of(results)
    return RerankingFacts(
        candidates=candidates,
        targets=len(results),
        retrieved_share=float(np.isfinite(ranks).mean()),
        metrics=means(ranks, settings.cutoffs),
        baselines={"retriever": means(ranks_of(results, "retriever_rank"), settings.cutoffs)},
        intervals={"model": intervals(ranks, settings.cutoffs, settings.resamples)},
    )
