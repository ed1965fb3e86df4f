"""Warm start against training from scratch, over weekly dates of the dated Beauty log.

    python -m benchmarks.warm_start DATA [--dates 8]

The warm line goes through the real gate at its defaults. Its first date, from scratch, counts in both. The
catch-up, the bundle and the lists are left out, since no later date depends on them.
"""

import argparse
import statistics
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from benchmarks.command import show
from rec_pipeline.config.loading import load_project
from rec_pipeline.data.events import ingest
from rec_pipeline.lifecycle.champion import decide
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.storage.champion import Promotion, promote
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset.build import build_dataset
from rec_pipeline.tasks.registry import open_pipeline

LAST_DAY = date(2014, 7, 23)


def one_date(events: Path, store: Store, day: date, warm: bool) -> dict[str, Any]:
    settings = [f"data.events={events}", f"store={store.uri}", "split.kind=time", f"train.warm_start={warm}"]
    project = load_project(preset="beauty-sasrec", overrides=settings)
    dataset = build_dataset(store, ingest(store, project.data), day, project.data, project.split)
    start = time.perf_counter()
    checkpoint = train(open_pipeline(project, store), dataset)
    seconds = time.perf_counter() - start
    evaluation = evaluate(
        open_pipeline(project, store), embed_items(open_pipeline(project, store), checkpoint)
    )
    figures = {
        "ndcg@10": round(evaluation.facts["metrics"]["ndcg@10"], 5),
        "loop_seconds": checkpoint.facts["loop_seconds"],
        "step_seconds": round(seconds, 1),
    }
    if warm:
        verdict = decide(open_pipeline(project, store), evaluation)
        if verdict.facts["passed"]:
            versions = {
                "bundle": checkpoint.version,
                "checkpoint": checkpoint.version,
                "blend": evaluation.inputs["blend"],
                "verdict": verdict.version,
            }
            promote(store, Promotion(**versions, last_day=day), verdict.inputs.get("incumbent_policy"))
        figures |= {"passed": verdict.facts["passed"], "start": checkpoint.facts["start"]}
    recent = evaluation.facts["baselines"]["recent_popular"]["ndcg@10"]
    show(
        date=str(day), warm=warm, users=evaluation.facts["users"], **figures, recent_popular=round(recent, 5)
    )
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compares warm start with training from scratch.")
    parser.add_argument("data", type=Path, help="holds beauty/dated_events.csv")
    parser.add_argument("--dates", type=int, default=8)
    arguments = parser.parse_args()
    log = arguments.data.absolute() / "beauty/dated_events.csv"
    days = [LAST_DAY - timedelta(weeks=weeks) for weeks in reversed(range(arguments.dates))]
    with tempfile.TemporaryDirectory() as folder:
        warm = [one_date(log, Store(f"{folder}/warm"), day, True) for day in days]
        scratch = [warm[0], *(one_date(log, Store(f"{folder}/scratch"), day, False) for day in days[1:])]
    for name in ("ndcg@10", "loop_seconds", "step_seconds"):
        means = [statistics.mean(one[name] for one in line) for line in (warm, scratch)]
        show(
            mean=name,
            warm=round(means[0], 5),
            scratch=round(means[1], 5),
            ratio=round(means[0] / means[1], 3),
        )
