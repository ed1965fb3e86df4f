"""Whether an evaluated model may be served."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
from pydantic import Field

from rec_pipeline.config.operations import GateSettings
from rec_pipeline.evaluation.facts import RankEvaluationFacts
from rec_pipeline.storage.facts import Facts

RESAMPLES = 10_000

Unseen = Callable[[pa.ChunkedArray], np.ndarray]
"""Given the times of all test targets, marks those that the champion was not trained on."""


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    blocking: bool
    """Whether a failure turns the model away. If not, it is a warning."""
    message: str


class Comparison(Facts):
    """Of a model and the champion, on the same users, impressions or edges."""

    targets: int = Field(alias="users")
    model: float
    champion: float
    difference: tuple[float, float]
    """The 95% interval of the model's lead."""
    within_tolerance: float
    """The share of the resamples in which the model is."""
    flatters_champion: bool = False
    """Too few targets were new to the champion, so those that it has learned from count too."""

    @classmethod
    def from_draws(
        cls, targets: int, scores: np.ndarray, draws: np.ndarray, settings: GateSettings
    ) -> "Comparison":
        """From the two scores, and those of each resample as `[resamples, 2]`."""
        model, champion = draws.T
        low, high = np.quantile(model - champion, [0.025, 0.975]).tolist()
        within = float((model >= champion - settings.tolerance * np.abs(champion) - 1e-12).mean())
        return cls(
            targets=targets,
            model=scores[0],
            champion=scores[1],
            difference=(low, high),
            within_tolerance=within,
        )


class VerdictFacts(Facts):
    """Of a `champion` artifact."""

    passed: bool
    reason: str
    checks: list[Check]
    last_day: date | None
    scores: dict[str, float]
    """The gate's metric, of the `model` and each baseline."""
    comparison: Comparison | None
    incumbent_evaluation: str | None
    """The version of the champion's evaluation on the same dataset."""


def since_mask(times: pa.ChunkedArray, since: int | None) -> np.ndarray:
    """Which targets lie at or after that time; all without one."""
    return np.ones(len(times), dtype=bool) if since is None else times.cast(pa.int64()).to_numpy() >= since


def compare_scores(
    scores: np.ndarray, settings: GateSettings, resamples: int = RESAMPLES
) -> Comparison | None:
    """A paired bootstrap over the rows of `[n, 2]`. Those with equal scores are drawn together."""
    if not (size := len(scores)):
        return None
    pairs, counts = np.unique(scores, axis=0, return_counts=True)
    random = np.random.default_rng(0)
    draws = (random.multinomial(size, counts / size, 100) for _ in range(resamples // 100))
    return Comparison.from_draws(
        size, scores.mean(0), np.concatenate([draw @ pairs for draw in draws]) / size, settings
    )


def check_count(count: int, unit: str, settings: GateSettings) -> Iterator[Check]:
    if count < settings.min_users:
        yield _too_few(f"There are {count:,} test {unit}", settings)


def check_baseline(name: str, ours: float, theirs: float, settings: GateSettings) -> Check:
    message = f"It {'beats' if ours > theirs else 'does not beat'} the baseline {name}"
    message += f": {settings.metric} is {ours:.4f} against {theirs:.4f}."
    return Check(name, bool(ours > theirs), name in settings.must_beat, message)


def check_chance(facts: RankEvaluationFacts) -> Check:
    ndcg, ceiling = facts.metrics["ndcg@10"], facts.chance["ceiling"]
    return Check(
        "chance",
        ndcg > ceiling,
        True,
        f"NDCG@10 is {ndcg:.4f} on {facts.targets:,} test {facts.unit}, which is "
        f"{'better' if ndcg > ceiling else 'no better'} than chance: random lists reach up to {ceiling:.4f}.",
    )


def check_against_champion(
    comparison: Comparison | None, settings: GateSettings, unit: str = "users"
) -> Check:
    if not comparison or comparison.targets < settings.min_users:
        count = comparison.targets if comparison else 0
        return _too_few(f"{count:,} test {unit} have a target that the champion was not trained on", settings)
    seen = ", whose targets the champion has learned from" if comparison.flatters_champion else ""
    passed = comparison.within_tolerance >= settings.confidence
    return Check(
        "champion",
        passed,
        True,
        f"{settings.metric} is {comparison.model:.4f} against the champion's {comparison.champion:.4f} on "
        f"{comparison.targets:,} {unit}{seen}. It is within {settings.tolerance * 100:g}% of the champion, "
        f"or ahead, in {'' if passed else 'only '}{comparison.within_tolerance:.1%} of the resamples; "
        f"{settings.confidence * 100:g}% are needed.",
    )


def _too_few(count: str, settings: GateSettings) -> Check:
    message = f"{count}, which is too few for a verdict: gate.min_users is {settings.min_users:,}."
    return Check("users", False, True, message)
