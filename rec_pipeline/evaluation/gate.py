"""Whether an evaluated model may be served."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str


def judge(summary: Mapping[str, Any]) -> Verdict:
    """Turns away a model whose test NDCG@10 random lists could reach too."""
    score, ceiling = summary["metrics"]["ndcg@10"], summary["chance"]["ceiling"]
    passed = score > ceiling
    return Verdict(
        passed,
        f"NDCG@10 is {score:.4f} on {summary['users']:,} test users, which is "
        f"{'better' if passed else 'no better'} than chance: random lists reach up to {ceiling:.4f}.",
    )
