"""The tasks, for the entry points to hand to the shared code. Importing this brings no torch with it."""

from collections.abc import Mapping
from typing import Any

from rec_pipeline.config.project import Project
from rec_pipeline.launch.job import Launch
from rec_pipeline.launch.rank.worker import TaskWorker
from rec_pipeline.launch.torchrun import run_ranks
from rec_pipeline.lifecycle.task import Pipeline, Task
from rec_pipeline.serving.opening import champion_bundle
from rec_pipeline.serving.reloading import ModelReloader
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.graph.steps import GraphTask
from rec_pipeline.tasks.ranking.steps import RankingTask
from rec_pipeline.tasks.recommend.steps import RecommendTask

TASKS: Mapping[str, Task] = {task.traits.name: task for task in (RecommendTask(), RankingTask(), GraphTask())}


def open_pipeline(project: Project, store: Store | None = None, launch: Launch = run_ranks) -> Pipeline:
    return Pipeline(project, store or Store(project.store), launch, TASKS)


def open_pipelines(models: Mapping[str, Project], launch: Launch = run_ranks) -> dict[str, Pipeline]:
    return {name: open_pipeline(project, launch=launch) for name, project in models.items()}


def load_champion(project: Project) -> ModelReloader[Any]:
    """Ready to serve, whichever task it has."""
    pipeline = open_pipeline(project)
    return ModelReloader(project, pipeline.task_of(champion_bundle(pipeline.store)).server())


def load_worker(task: str) -> TaskWorker:
    return TASKS[task].worker()
