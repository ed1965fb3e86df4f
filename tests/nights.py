"""The graph's steps for one date, in the assets' order, on the lab's ranks."""

from datetime import timedelta
from types import SimpleNamespace

from rec_pipeline.data.synthetic_shop import LAST_DAY
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.champion import decide
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.promotion import promote_passed
from rec_pipeline.lifecycle.recommendations import recommend_all, refresh_lists
from rec_pipeline.lifecycle.refit import catch_up
from rec_pipeline.lifecycle.report import write_report
from rec_pipeline.storage.current import publish
from rec_pipeline.tasks.registry import open_pipeline
from tests.lab import Trained

DATES = [LAST_DAY - timedelta(days=days) for days in (21, 14, 7)]
NIGHTLY = (
    *("split.kind=time", "split.validation_days=10", "split.test_days=10", "gate.tolerance=0.5"),
    *("train.epochs=12", "train.validate_every_epochs=6", "train.optimizer.rate=0.01", "train.warm.epochs=2"),
    *("recommend.horizon_days=10", "recommend.sources=[model]", "gate.baseline_tolerance=1"),
    "recommend.network=next_item",
)
"""The network alone and without priors, so that the gate's verdict follows from its training."""
BLENDED = ("recommend.sources=null", "recommend.network=period", "split.validation_days=30")
"""All sources, with enough lists to learn trees from."""
REJECTED = ("gate.min_users=10000", "train.max_steps=1")
UNTRAINED = (
    "train.warm_start=false",
    "train.max_steps=1",
    "train.optimizer.rate=1e-9",
    "train.table_optimizer.rate=1e-9",
)


def trained(lab, store, day, *overrides, hook=()):
    project = lab.project(store, *NIGHTLY, *overrides)
    dataset = lab.dataset(store, *NIGHTLY, *overrides, day=day)
    launch = lab.pool.doing(*([f"tests.hooks:{hook[0]}", *hook[1:]] if hook else []))
    checkpoint = train(open_pipeline(project, store, launch), dataset)
    lineage = checkpoint.facts["lineage"]
    return SimpleNamespace(
        store=store,
        project=project,
        dataset=dataset,
        checkpoint=checkpoint,
        parent=lineage["parent"],
        model=Trained(store, checkpoint),
    )


def judged(lab, store, day, *overrides):
    run = trained(lab, store, day, *overrides)
    run.evaluation = evaluate(
        open_pipeline(run.project, store, lab.pool),
        embed_items(open_pipeline(run.project, store, lab.pool), run.checkpoint),
    )
    run.verdict = decide(open_pipeline(run.project, store, lab.pool), run.evaluation)
    return run


def released(lab, run):
    store, project = run.store, run.project
    if run.verdict.facts["passed"]:
        run.refit = catch_up(open_pipeline(project, store, lab.pool), run.evaluation)
        run.bundle = make_bundle(open_pipeline(project, store, lab.pool), run.evaluation, run.refit)
        run.obstacle = promote_passed(open_pipeline(project, store, lab.pool), run.verdict, run.bundle)
        publish(store, recommend_all(open_pipeline(project, store, lab.pool), run.bundle))
    refresh_lists(open_pipeline(project, store, lab.pool), tonight=run.dataset)
    obstacle = getattr(run, "obstacle", None)
    run.report = write_report(open_pipeline(project, store), run.evaluation, run.verdict, obstacle)
    return run


def night(lab, store, day, *overrides):
    return released(lab, judged(lab, store, day, *overrides))
