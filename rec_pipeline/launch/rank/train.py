"""A rank of the `checkpoint` and `refit` steps."""

import logging
from contextlib import closing
from threading import Event
from time import perf_counter

import torch

from rec_pipeline.data.shards import Shards
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import TaskWorker
from rec_pipeline.storage import files
from rec_pipeline.storage.draft import Draft
from rec_pipeline.training.assembly import assemble
from rec_pipeline.training.facts import TrainingFacts
from rec_pipeline.training.history import History
from rec_pipeline.training.loop import Loop
from rec_pipeline.training.memory import peak_memory
from rec_pipeline.training.ranks import gather, join_ranks
from rec_pipeline.training.snapshots.checkpointer import Checkpointer
from rec_pipeline.training.snapshots.store import SnapshotStore
from rec_pipeline.training.tracking.loggers import open_loggers
from rec_pipeline.training.tracking.tracker import Tracker

log = logging.getLogger(__name__)


def train(worker: TaskWorker, job: Job, rank: Rank) -> Answer:
    project, version = job.project, job.recipe.version
    torch.set_flush_denormal(True)  # A softmax makes many, and each costs a CPU a hundred cycles.
    fabric = join_ranks(
        rank.placement.device, job.recipe.settings["train"]["precision"], project.compute.timeout
    )
    dataset, parent = job.input("dataset"), job.recipe.inputs.get("parent")
    refit = job.recipe.kind == "refit"
    # A catch-up has no held-out events left, and is checked on those that the gate used.
    validation = Shards(dataset, "test" if refit else "validation")
    training = job.input("increment") if parent else dataset
    task = worker.trainable(job, training, validation, fabric)
    stepper = assemble(task, project, fabric, Event(), job.input("checkpoint", "parent") if parent else None)
    started = perf_counter()
    tracking = project.tracking if rank.number == 0 else project.tracking.model_copy(update={"loggers": ()})
    with (
        rank.watchdog.graceful(stepper.stop),
        closing(
            SnapshotStore(job.work, rank.number, fabric.world_size, project.train.keep_checkpoints)
        ) as snapshots,
    ):
        checkpointer = Checkpointer(fabric, stepper.strategy, stepper.tables, snapshots, rank.scratch)
        history = checkpointer.resume() or History()
        if resumed_from := history.step or None:
            log.info("Going on from the snapshot after step %d.", resumed_from)
        with open_loggers(
            tracking, version, files.join(project.store, "logs", version), rank.scratch
        ) as loggers:
            tracker = Tracker(project, loggers, fabric.device)
            title = "Catching up on the held-out days" if refit else "Training"
            Loop(task, project.train, stepper, checkpointer, tracker, title).run(history)
        checkpointer.flush()
    draft = Draft(job.draft)
    checkpointer.publish_best(draft)
    facts = TrainingFacts(
        steps=history.step,
        loop_seconds=round(perf_counter() - started, 2),
        resumed_from_step=resumed_from,
        best=history.best(project.train.early_stopping.metric),
        train=history.pace(task.steps_per_epoch),
        history=history,
        tables="sharded" if stepper.tables.sharded else "local",
        plan=stepper.tables.plan(),
        placement=rank.placement,
        peak_memory_bytes=gather(peak_memory(fabric.device)),
    )
    fabric.barrier()
    return Answer(files=draft.checksums, facts=facts.as_json())
