"""A whole night on a synthetic log: each step's time and peak memory, and the rate of the lists.

    python -m benchmarks.night_scale FOLDER [--millions 50] [--list-every 40] [--set KEY=VALUE ...]

The log is written to FOLDER once. The store beside it is built anew, and needs 10 GB at the full size.
A fifth of the events are of a user's few favourites, since with nothing but popularity to learn the blend
would give way to `trending`. The network trains for only a few steps, and the test is small.
"""

import argparse
import gc
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.command import show
from benchmarks.dataset_scale import in_new_process
from benchmarks.synthetic_log import LAST_DAY, write_log
from benchmarks.tree_usage import tree_usage
from rec_pipeline import progress
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.placement import Placement
from rec_pipeline.config.project import Project
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.recommend import recommend
from rec_pipeline.launch.torchrun import ALLOCATOR
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.lifecycle.dataset import make_dataset, read_events
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.recommendations import recommend_all
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.blend_step import fit_blend
from rec_pipeline.tasks.recommend.sources_step import count_sources
from rec_pipeline.tasks.registry import load_worker, open_pipeline

SETTINGS = (
    *("train.max_steps=50", "split.max_validation_users=6000", "split.max_test_users=3000"),
    *("compute.device=cpu", "tracking.loggers=[]"),
)
REPEATS = 0.2
EXACT_USERS = 1024


def measured(name: str, step: Callable[..., Any], *arguments: object) -> tuple[Any, int]:
    """The step's result and its processor time, with the ranks'."""
    start = time.perf_counter()
    with tree_usage(itself=True) as usage:
        result = step(*arguments)
    show(step=name, seconds=round(time.perf_counter() - start), **usage)
    return result, usage["cpu_seconds"]


def exact_milliseconds(store: Store, artifact: Artifact) -> dict[str, float]:
    """For a user's list by exact search: of the same policy, and of the network alone."""
    import torch  # A launcher does without it.

    from rec_pipeline.tasks.recommend.bundle import Bundle, Night
    from rec_pipeline.tasks.recommend.lists_worker import list_tables

    manifest = artifact.manifest.model_copy(update={"facts": artifact.facts | {"search": "exact"}})
    night = Night.of(store, artifact.inputs)
    bundle = Bundle(replace(artifact, manifest=manifest), torch.device("cpu"), Rules(), night=night)
    (user_ids, histories), found = next(night.histories(bundle, Rules())), {}
    user_ids, histories = user_ids[:EXACT_USERS], histories.slice(0, EXACT_USERS)
    for name, source in (("policy", bundle.policy.source), ("network", bundle.network)):
        bundle.policy, start = replace(bundle.policy, source=source), time.process_time()
        list_tables(bundle, user_ids, histories)
        found[name] = (time.process_time() - start) * 1000 / len(user_ids)
    return found


def lists_of_one_rank(project: Project, bundle: Artifact, ranks: int, rules: Rules) -> dict[str, Any]:
    """The first rank's share, in this process. Its first part also pays for loading the model."""
    ends: list[float] = []

    def launch(job: Job) -> list[Answer]:
        rank = Rank(0, Placement("cpu", ranks, 1), Path(job.draft), None)  # type: ignore[arg-type]
        return [recommend(load_worker(job.task.name), job, rank)]

    start = time.process_time()
    with progress.listening(lambda _: ends.append(time.process_time())):
        lists = recommend_all(open_pipeline(project, launch=launch), bundle, rules)
    first = read_parquet(lists, "part-00000.parquet")
    users = lists.facts["users"] - len(first["user_id"].unique())
    return {
        "users": lists.facts["users"],
        "reused_users": lists.facts.get("reused_users", 0),
        "first_part_seconds": round(ends[0] - start, 1),
        "ms_a_user": round((ends[-1] - ends[0]) * 1000 / users, 3),
        "listed": first["item_id"].to_pandas().value_counts(),
    }


def compare_lists(project: Project, bundle: Artifact, ranks: int) -> None:
    """The blocked item is the one whose share of the first part's lists is nearest to a hundredth."""
    files.remove(files.join(project.store, "recommendations"))
    figures = lists_of_one_rank(project, bundle, ranks, Rules())
    listed = figures.pop("listed")
    show(**figures)
    gc.collect()  # The network's source and its search refer to each other.
    for name, ms in exact_milliseconds(Store(project.store), bundle).items():
        show(exact=name, ms_a_user=round(ms, 3), times_faster=round(ms / figures["ms_a_user"], 1))
    gc.collect()
    item = (listed - listed.sum() / project.recommend.k / 100).abs().idxmin()
    figures = lists_of_one_rank(project, bundle, ranks, Rules(blocked_items=[item]))
    show(blocked=item, **{name: value for name, value in figures.items() if name != "listed"})


def night(project: Project, ranks: int) -> None:
    pipeline = open_pipeline(project)
    dataset, building = measured("dataset", lambda: make_dataset(pipeline, read_events(pipeline), LAST_DAY))
    sources, counting = measured("sources", count_sources, pipeline, dataset)
    show(**{name: dataset.facts[name] for name in ("events", "users", "items")}, **sources.facts)
    checkpoint, _ = measured("checkpoint", train, pipeline, dataset)
    embeddings, _ = measured("item_embeddings", embed_items, pipeline, checkpoint)
    blend, blending = measured("blend", fit_blend, pipeline, embeddings)
    show(
        sources=blend.facts["sources"],
        fitting_over_dataset=round((counting + blending) / max(building, 1), 2),
    )
    evaluation, _ = measured("evaluation", evaluate, pipeline, embeddings)
    bundle, _ = measured("bundle", make_bundle, pipeline, evaluation, checkpoint)
    os.environ.update(ALLOCATOR, OMP_NUM_THREADS="1")  # As a rank has them.
    measured("lists", in_new_process, compare_lists, project, bundle, ranks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measures a whole night on a large synthetic log.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--millions", type=int, default=50, help="the log's size, in events")
    parser.add_argument("--list-every", type=int, default=40, help="makes the lists of one rank of so many")
    parser.add_argument("--resume", action="store_true", help="keeps the store's finished steps")
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    size = arguments.millions
    log, store = (arguments.folder.absolute() / f"night-{name}-{size}m" for name in ("log", "store"))
    in_new_process(write_log, log, size * 1_000_000, size * 40_000, size * 20_000, 0, REPEATS)
    if not arguments.resume:
        shutil.rmtree(store, ignore_errors=True)
    overrides = [f"data.events={log}", f"store={store}", *SETTINGS, *arguments.set]
    night(load_project(overrides=overrides), arguments.list_every)
