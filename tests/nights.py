"""The graph's steps for one date, in the assets' order, on the lab's ranks."""

from datetime import timedelta
from types import SimpleNamespace

from rec_pipeline.data.dataset import build_dataset
from rec_pipeline.data.events import ingest
from rec_pipeline.data.synthetic_shop import LAST_DAY
from rec_pipeline.steps.bundle import make_bundle
from rec_pipeline.steps.champion import decide
from rec_pipeline.steps.checkpoint import train
from rec_pipeline.steps.evaluation import evaluate
from rec_pipeline.steps.item_embeddings import embed_items
from rec_pipeline.steps.promotion import promote_passed
from rec_pipeline.steps.recommendations import recommend_all
from rec_pipeline.steps.refit import catch_up
from rec_pipeline.steps.report import write_report
from rec_pipeline.storage.current import publish
from tests.lab import Trained

DATES = [LAST_DAY - timedelta(days=days) for days in (21, 14, 7)]
NIGHTLY = (
    *("split.kind=time", "split.validation_days=10", "split.test_days=10", "gate.tolerance=0.5"),
    *("train.epochs=12", "train.validate_every_epochs=6", "train.optimizer.rate=0.01", "train.warm.epochs=2"),
)
UNTRAINED = (
    "train.warm_start=false",
    "train.max_steps=1",
    "train.optimizer.rate=1e-9",
    "train.table_optimizer.rate=1e-9",
)


def trained(lab, store, day, *overrides, hook=()):
    project = lab.project(store, *NIGHTLY, *overrides)
    dataset = build_dataset(store, ingest(store, project.data), day, project.data, project.split)
    launch = lab.pool.doing(*([f"tests.hooks:{hook[0]}", *hook[1:]] if hook else []))
    checkpoint = train(store, project, dataset, launch)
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
        store, run.project, embed_items(store, run.project, run.checkpoint, lab.pool), lab.pool
    )
    run.verdict = decide(store, run.project, run.evaluation, lab.pool)
    run.report = write_report(store, run.project, run.evaluation, run.verdict)
    return run


def released(lab, run):
    store, project = run.store, run.project
    if run.verdict.facts["passed"]:
        run.refit = catch_up(store, project, run.evaluation, lab.pool)
        run.bundle = make_bundle(store, project, run.evaluation, run.refit, lab.pool)
        run.obstacle = promote_passed(store, project, run.verdict, run.bundle, lab.pool)
        publish(store, recommend_all(store, project, run.bundle, lab.pool))
    return run


def night(lab, store, day, *overrides):
    return released(lab, judged(lab, store, day, *overrides))
