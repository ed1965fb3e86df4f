"""Seconds per epoch beside RecTools' and RecBole's SASRec, and the share of the machine's arithmetic used.

    python -m benchmarks.epoch_speed DATA [PRESET ...]

All get the same model size, targets, threads and allocator settings. A few steps under each of a peer's
variants find its fastest. Then the three take turns, so that a slow spell of the machine hits them alike.
"""

import argparse
import json
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.arithmetic import product_rate, useful_flops
from benchmarks.command import REPEATS, SASREC_PRESETS, events_of, peer, run, same_model, show
from benchmarks.peers.logs import read_log
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.placement import resolve_precision

OURS = ["train.epochs=5", "compute.ranks=1", "compute.device=cpu"]
TRIAL_STEPS, STEPS = 2, 8
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "rectools": [{"loss": "softmax"}, {"loss": "sampled_softmax"}],
    "recbole": [{"prefixes": 128}, {"prefixes": 512}],
}


def compare(events: Path, preset: str) -> None:
    project = load_project(preset=preset, overrides=OURS)
    precision = resolve_precision(project)

    def ours() -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            return run(events, Path(folder, "store"), OURS, preset)["train"]

    def theirs(name: str, variant: dict[str, Any], steps: int = TRIAL_STEPS) -> float:
        pace = peer(
            name, events, json.dumps(same_model(project) | variant | {"steps": steps, "targets": targets})
        )
        assert pace.get("targets_per_epoch", targets) == targets
        return pace["seconds_per_epoch"]

    targets, fastest = ours()["targets_per_epoch"], {}
    for name, variants in VARIANTS.items():
        both = [
            variant | {"precision": one} for variant, one in product(variants, sorted({"fp32", precision}))
        ]
        fastest[name] = min(both, key=partial(theirs, name))
    rounds = [
        {"ours": ours()["seconds_per_epoch"]}
        | {name: theirs(name, own, STEPS) for name, own in fastest.items()}
        for _ in range(REPEATS)
    ]
    seconds = {name: median(one[name] for one in rounds) for name in rounds[0]}
    lengths = (read_log(events)["user_id"].value_counts() - 3).clip(0, project.model.length).to_numpy()
    achieved, possible = useful_flops(project, lengths) / seconds["ours"], product_rate(precision)
    show(
        preset=preset,
        targets=targets,
        seconds_per_epoch=seconds,
        times_faster=round(min(seconds[name] for name in fastest) / seconds["ours"], 1),
        variants=fastest | {"ours": precision},
        rounds=rounds,
        gflops=round(achieved / 1e9),
        machine_gflops=round(possible / 1e9),
        share=round(achieved / possible, 3),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compares seconds per epoch with RecTools and RecBole.")
    parser.add_argument("data", type=Path, help="holds beauty/events.csv and ml-1m/ratings.dat")
    parser.add_argument("presets", nargs="*", default=SASREC_PRESETS)
    arguments = parser.parse_args()
    for name in arguments.presets:
        compare(events_of(arguments.data, name), name)
