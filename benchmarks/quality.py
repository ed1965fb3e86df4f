"""Test quality of the presets, and the time of the whole command.

python -m benchmarks.quality DATA [CASE ...] [--seeds 3]
"""

import argparse
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.command import SASREC_PRESETS, catalogue_of, events_of, run, show

WITH_TITLES = ("beauty-text", "beauty-hllm", "beauty-blend-titles")
OTHERS = ("beauty-blend", "ml1m-blend", "ml1m-hstu", "census-masknet", "umls-complex", "wn18rr-complex")
CASES = {
    **{preset: (preset, []) for preset in (*SASREC_PRESETS, *WITH_TITLES, *OTHERS)},
    "beauty-blend-titles": ("beauty-blend", []),
    "beauty-sharded": ("beauty-sasrec", ["compute.ranks=2", "compute.tables=sharded"]),
}
SHOWN = ("mrr", "hits@10", "ndcg@10", "recall@10", "auc/income", "auc/marital")


def shown(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: round(metrics[name], 4) for name in SHOWN if name in metrics}


def measure(data: Path, case: str, seed: int) -> dict[str, float]:
    preset, overrides = CASES[case]
    overrides = [*overrides, f"train.seed={seed}", *([catalogue_of(data)] if case in WITH_TITLES else [])]
    with tempfile.TemporaryDirectory() as folder:
        result = run(events_of(data, preset), Path(folder, "store"), overrides, preset)
    metrics, intervals = shown(result["metrics"]), result["intervals"]["model"]
    show(
        case=case,
        seed=seed,
        **metrics,
        intervals={name: [round(end, 4) for end in intervals[name]] for name in metrics if name in intervals},
        baselines={name: shown(own) for name, own in result["baselines"].items()},
        by_request_time={
            time: shown(own) for time, own in (result.get("metrics_by_request_time") or {}).items()
        },
        sources={name: shown(own) for name, own in result["sources"].items()},
        by_counts={name: shown(own) for name, own in (result["metrics_by_counts"] or {}).items()},
        **result["train"],
        seconds=result["seconds"],
    )
    return metrics


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Runs the presets on the public data sets.")
    parser.add_argument("data", type=Path, help="holds the data sets of docs/benchmarks.md")
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for case in arguments.cases:
        runs = [measure(arguments.data, case, seed) for seed in range(arguments.seeds)]
        if len(runs) > 1:
            show(case=case, mean={name: round(mean(one[name] for one in runs), 4) for name in runs[0]})
