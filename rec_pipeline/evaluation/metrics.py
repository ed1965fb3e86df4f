"""Metrics of single ranks and of how lists spread, and the stored form of ranks."""

import numpy as np
import pyarrow as pa


def per_user(name: str, ranks: np.ndarray) -> np.ndarray:
    """A metric such as `ndcg@10`, from each target's rank. An infinite rank is a miss.

    >>> per_user("mrr@3", np.array([1, 2, 4, np.inf])).tolist()
    [1.0, 0.5, 0.0, 0.0]
    """
    kind, k = name.split("@")
    discount = {"recall": np.ones_like(ranks), "ndcg": np.log2(ranks + 1), "mrr": ranks}[kind]
    return (ranks <= int(k)) / discount


def list_metrics(listed: np.ndarray, popularity: np.ndarray, k: int) -> dict[str, float]:
    """How the entries of all lists of `k` spread over the items, whose events `popularity` counts."""
    exposure = np.sort(np.bincount(listed, minlength=len(popularity)))
    weights = 2 * np.arange(1, len(exposure) + 1) - len(exposure) - 1
    return {
        f"coverage@{k}": float((exposure > 0).mean()),
        f"gini@{k}": float(weights @ exposure / (len(exposure) * max(len(listed), 1))),
        f"mean_popularity@{k}": float(popularity[listed].sum() / max(len(listed), 1)),
    }


RANKS = "ranks.parquet"


def ranks_of(ranks: pa.Table, column: str = "rank") -> np.ndarray:
    """A column of the readable ranks as the metrics take it, with infinity for a miss."""
    return ranks[column].cast(pa.float64()).fill_null(np.inf).to_numpy()


def with_null_misses(ranks: np.ndarray) -> pa.Array:
    """As `RANKS` stores them: the inverse of `ranks_of`."""
    return pa.array(np.nan_to_num(ranks, posinf=0).astype(np.int64), mask=np.isinf(ranks))
