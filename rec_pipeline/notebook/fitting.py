"""From frames to a `Recommender`, by the steps that Dagster's assets call."""

import logging
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import torch

from rec_pipeline.cli.terminal import showing_progress
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.data.checks import check_events
from rec_pipeline.errors import InputError, RequestError
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.champion import decide
from rec_pipeline.lifecycle.checkpoint import check_run, train
from rec_pipeline.lifecycle.dataset import make_dataset, read_events, require_passed, warn_of
from rec_pipeline.lifecycle.dates import choose_as_of
from rec_pipeline.lifecycle.erasure import writing_to
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.promotion import promote_passed
from rec_pipeline.lifecycle.recommendations import refresh_lists
from rec_pipeline.lifecycle.refit import catch_up
from rec_pipeline.lifecycle.report import PAGE, write_report
from rec_pipeline.lifecycle.retention import record_retention
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.notebook.arguments import as_overrides, write_frame
from rec_pipeline.notebook.ranks import run_relayed
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.recommend.bundle import Bundle, Night
from rec_pipeline.tasks.recommend.item_columns import read_item_columns
from rec_pipeline.tasks.recommend.model_evaluation import Evaluation
from rec_pipeline.tasks.recommend.recommender import Recommender
from rec_pipeline.tasks.registry import open_pipeline

log = logging.getLogger(__name__)


def fit(
    events: pd.DataFrame, items: pd.DataFrame | None = None, settings: Mapping[str, object] | None = None
) -> Recommender:
    """Trains, blends and tests a recommender on the `events`, with the catalogue `items`.

    The frames' columns are found as a file's are. `settings` are keyed as for `--set`, such as
    `{"train.epochs": 5}`. With a `store` among them, the work is kept there, and a model that passes the gate
    is promoted. Without one, it lasts as long as the result, which `Recommender.save` can keep.

    A model that the gate turns away is returned too, with a warning. Its `evaluation` says why.
    """
    given = as_overrides({} if settings is None else settings)
    frames = {"events": events} | ({} if items is None else {"items": items})
    with ExitStack() as on_failure, files.scratch_folder() as folder, _naming_frames(folder):
        own_store = None if "store" in given else tempfile.mkdtemp(prefix="rec-pipeline-")
        if own_store:
            on_failure.callback(shutil.rmtree, own_store, ignore_errors=True)
            given["store"] = f"store={own_store}"
        project = _project(given, {name: folder / f"{name}.parquet" for name in frames})
        for name, frame in frames.items():
            write_frame(frame, name, folder / f"{name}.parquet")
        pipeline = open_pipeline(project, launch=run_relayed)
        with showing_progress(), writing_to({"": pipeline}, "rec_pipeline.fit"):
            model = _run(pipeline, promote=not own_store)
        weakref.finalize(model, on_failure.pop_all().close)
    if model.evaluation and not model.evaluation.passed:
        warnings.warn(f"The gate would not let this model go live. {model.evaluation.reason}", stacklevel=2)
    return model


def _project(given: Mapping[str, str], frames: Mapping[str, Path]) -> Project:
    project = load_project(overrides=[*given.values()])
    if project.models or project.task is not RETRIEVAL or project.graphs or project.recommend.rerank:
        raise RequestError("fit makes one recommender. Rankers, graphs and `models` need `rec-pipeline run`.")
    for name in frames:
        if getattr(project.data, name):
            raise RequestError(f"settings has data.{name}, which the frame `{name}` would replace.")
    return load_project(
        overrides=[*given.values(), *(f"data.{name}={path}" for name, path in frames.items())]
    )


def _run(pipeline: Pipeline, promote: bool) -> Recommender:
    project = pipeline.project
    dataset = _checked_dataset(pipeline)
    evaluation = evaluate(pipeline, embed_items(pipeline, train(pipeline, dataset)))
    verdict = decide(pipeline, evaluation)
    result = Evaluation.of(evaluation, verdict)
    bundle = make_bundle(pipeline, evaluation, catch_up(pipeline, evaluation))
    obstacle = None if promote else "Without a store, fit promotes nothing."
    if promote:
        record_retention(pipeline.store, project)
        if result.passed and (obstacle := promote_passed(pipeline, verdict, bundle)):
            log.warning("The model passed the gate but was not promoted. %s", obstacle)
        refresh_lists(pipeline, tonight=dataset)
    result.report = write_report(pipeline, evaluation, verdict, obstacle).read(PAGE).decode()
    rules, columns = Rules.read(project), read_item_columns(project)
    loaded = Bundle(bundle, torch.device("cpu"), rules, settings=project.recommend, columns=columns)
    return Recommender(loaded, result, lambda: Night(dataset, None).histories(loaded, rules))


def _checked_dataset(pipeline: Pipeline) -> Artifact:
    project = pipeline.project
    with pipeline.store.undoing_on_bad_input():
        check_run(pipeline)
        events = read_events(pipeline)
        warn_of(events, findings := check_events(events, project.data))
        require_passed(findings)
        return make_dataset(pipeline, events, choose_as_of(events, project, None))


@contextmanager
def _naming_frames(folder: Path) -> Iterator[None]:
    """A message speaks of the frames, and not of the files that stood for them."""
    try:
        yield
    except InputError as error:
        text = str(error)
        for name in ("events", "items"):
            text = text.replace(str(folder / f"{name}.parquet"), f"the frame `{name}`")
        error.args = (text[:1].upper() + text[1:] if text.startswith("the frame") else text,)
        raise
