"""A graph model's metrics, from the filtered ranks of each edge's two nodes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rec_pipeline.config.outputs import EvaluationSettings
from rec_pipeline.config.tasks import GRAPH
from rec_pipeline.evaluation.baselines import chance
from rec_pipeline.evaluation.facts import RankEvaluationFacts, Slice
from rec_pipeline.evaluation.metrics import per_user, ranks_of

_SHOWN_RELATIONS = 20


def per_edge(name: str, ranks: np.ndarray) -> np.ndarray:
    """`mrr` or `hits@K`, as the mean over both directions. `ranks` is `[edges, 2]`."""
    return (1 / ranks if name == "mrr" else ranks <= int(name.removeprefix("hits@"))).mean(1)


def both_ranks(results: pa.Table, name: str = "rank") -> np.ndarray:
    return np.column_stack([ranks_of(results, f"{end}_{name}") for end in ("source", "destination")])


def summarize_links(results: pa.Table, settings: EvaluationSettings) -> RankEvaluationFacts:
    names = ["mrr", *(f"hits@{k}" for k in settings.cutoffs)]
    everyone = {"model": both_ranks(results), "popular": both_ranks(results, "popular_rank")}
    ranks, relations = everyone["model"], results["relation"].to_numpy()
    found, counts = np.unique(relations, return_counts=True)
    slices = {
        relation: Slice(
            targets=int((relations == relation).sum()),
            scores={name: _means(names, own[relations == relation]) for name, own in everyone.items()},
        )
        for relation in found[np.argsort(-counts, kind="stable")[:_SHOWN_RELATIONS]].tolist()
    }
    return RankEvaluationFacts(
        targets=len(results),
        unit=GRAPH.unit,
        metrics=_means(names, ranks)
        | {
            "mrr/source": float((1 / ranks[:, 0]).mean()),
            "mrr/destination": float((1 / ranks[:, 1]).mean()),
            "ndcg@10": float(per_user("ndcg@10", ranks).mean()),
            "unreachable_share": float(np.isinf(ranks).mean()),
        },
        baselines={"popular": _means(names, everyone["popular"])},
        intervals={name: _intervals(names, own, settings.resamples) for name, own in everyone.items()},
        chance=chance(both_ranks(results, "choices").ravel()),
        slices=slices,
    )


def _means(names: Sequence[str], ranks: np.ndarray) -> dict[str, float]:
    return {name: float(per_edge(name, ranks).mean()) for name in names}


def _intervals(names: Sequence[str], ranks: np.ndarray, resamples: int) -> dict[str, list[float]]:
    """95% bootstrap intervals over the edges."""
    scores, random = np.stack([per_edge(name, ranks) for name in names]), np.random.default_rng(0)
    draws = [scores.take(random.integers(len(ranks), size=len(ranks)), 1).mean(1) for _ in range(resamples)]
    return dict(zip(names, np.quantile(draws, [0.025, 0.975], axis=0).T.tolist(), strict=True))
