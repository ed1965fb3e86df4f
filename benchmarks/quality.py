"""Test quality of the presets, the time of the whole command, and that of a rerun with nothing changed.

python -m benchmarks.quality DATA [CASE ...]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.command import catalogue_of, events_of, run, show

CASES = {
    "beauty-local": ("beauty-sasrec", ["compute.ranks=1", "compute.tables=local"]),
    "beauty-sharded": ("beauty-sasrec", ["compute.ranks=2", "compute.tables=sharded"]),
    **{preset: (preset, []) for preset in ("ml1m-sasrec", "beauty-text", "ml1m-hstu", "beauty-hllm")},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Runs the presets on the public data sets.")
    parser.add_argument("data", type=Path, help="holds beauty/ and ml-1m/")
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    arguments = parser.parse_args()
    for case in arguments.cases:
        preset, overrides = CASES[case]
        if preset in ("beauty-text", "beauty-hllm"):
            overrides = [*overrides, catalogue_of(arguments.data)]
        with tempfile.TemporaryDirectory() as folder:
            events, store = events_of(arguments.data, preset), Path(folder, "store")
            first, again = (run(events, store, overrides, preset) for _ in range(2))
        show(
            case=case,
            **{name: round(first["metrics"][name], 4) for name in ("ndcg@10", "recall@10")},
            interval=[round(end, 4) for end in first["intervals"]["model"]["ndcg@10"]],
            popular=round(first["baselines"]["popular"]["ndcg@10"], 4),
            **{
                f"ndcg@10 at {time}": round(own["ndcg@10"], 4)
                for time, own in (first["metrics_by_request_time"] or {}).items()
            },
            **first["train"],
            seconds=first["seconds"],
            rerun_seconds=again["seconds"],
            rerun_reused=again["checkpoint"]["reused"],
        )
