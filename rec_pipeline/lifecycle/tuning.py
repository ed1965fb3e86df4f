"""An Optuna search over settings, judged on validation users alone.

Finished trials are records in the store, from which each start rebuilds the study. So a search resumes
anywhere, from a bucket too, and a trial that was cut off is drawn again and goes on from its snapshot.
"""

import json
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import BaseModel

from rec_pipeline import progress
from rec_pipeline.config.project import Project
from rec_pipeline.config.tuning import Range, TuneSettings
from rec_pipeline.errors import DivergedError, InputError
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.lifecycle.checkpoint import check_setup, train, weight_settings
from rec_pipeline.lifecycle.item_features import features_read
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, Artifact, fingerprint, parse_stored
from rec_pipeline.training.facts import CheckpointFacts
from rec_pipeline.training.history import History

log = logging.getLogger(__name__)

Configure = Callable[..., Project]
"""Loads the project with additional overrides."""
WatchedLaunch = Callable[..., list[Answer]]
"""A `Launch` that also takes `poll`, as `run_ranks` does."""

_SECONDS_BETWEEN_POLLS = 0.5
_DRAWS = 10


class Trial(BaseModel):
    format: int = FORMAT
    state: Literal["complete", "pruned", "fail"]
    drawn: dict[str, Any]
    """The parameters as Optuna holds them: a choice is stored as JSON text."""
    scores: list[float] = []
    """The best validation score so far, after each validation."""
    checkpoint: str | None = None
    problem: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {
            key: json.loads(value) if isinstance(value, str) else value for key, value in self.drawn.items()
        }


def check_space(pipeline: Pipeline, configure: Configure) -> None:
    """Checks `tune.space` before the search, since a misspelt key would fail every trial."""
    if not (space := configure().tune.space):
        raise InputError("tune.space is empty. Name the settings to search in the project file.")
    first = {key: own.choices[0] if own.choices else own.low for key, own in space.items()}
    check_setup(pipeline.with_project(configure(*_overrides(first))))


def tune(pipeline: Pipeline, configure: Configure, dataset: Artifact) -> list[Trial]:
    """Runs the search and returns all trials. The pipeline's `launch` must be a `WatchedLaunch`."""
    project = pipeline.project
    settings, space = project.tune, {key: _distribution(own) for key, own in project.tune.space.items()}
    features = features_read(pipeline)  # A bad catalogue stops the search, and uses up no trial.
    fixed = weight_settings(pipeline, pipeline.task.model_spec(project, dataset, features), dataset)
    fixed |= {"features": features.version} if features else {}
    version = fingerprint(dataset.version, fixed, settings.model_dump(exclude={"trials"}))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    trials: list[Trial] = []
    for number in range(settings.trials):
        uri = files.join(pipeline.store.uri, "tuning", version, f"{number:06d}.json")
        if not files.exists(uri):
            progress.report("Tuning", number, settings.trials, f"trial {number + 1}")
            asked = _ask(trials, space, settings)
            files.create(uri, _run(pipeline, configure, dataset, asked).model_dump_json().encode())
        trials.append(parse_stored(Trial, files.read_bytes(uri), uri))
    progress.report("Tuning", settings.trials, settings.trials)
    return trials


def _ask(trials: list[Trial], space: dict[str, BaseDistribution], settings: TuneSettings) -> optuna.Trial:
    """Draws the next trial, from the earlier trials alone. A repeat is drawn again, a few times at most."""
    for attempt in range(_DRAWS):
        seed = int(fingerprint(settings.seed, len(trials), attempt)[:8], 16)
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=settings.startup_trials, seed=seed),
            pruner=optuna.pruners.MedianPruner(settings.startup_trials, n_warmup_steps=1),
        )
        study.add_trials(_for_optuna(trial, space) for trial in trials)
        asked = study.ask(space)
        if all(asked.params != trial.drawn for trial in trials):
            break
    return asked


def _run(pipeline: Pipeline, configure: Configure, dataset: Artifact, asked: optuna.Trial) -> Trial:
    trial = Trial(state="complete", drawn=asked.params)
    watcher = _Watcher(asked, pipeline.launch)
    try:
        project = configure(*_overrides(trial.settings), "train.warm_start=false")
        checkpoint = train(replace(pipeline, project=project, launch=watcher.launch), dataset)
    except optuna.TrialPruned:
        files.remove(watcher.work)
        return trial.model_copy(update={"state": "pruned", "scores": watcher.scores})
    except (InputError, DivergedError) as error:  # Other failures are the machine's, and cost no trial.
        log.warning("Trial %d failed: %s", asked.number + 1, error)
        return trial.model_copy(update={"state": "fail", "problem": str(error)})
    scores = _best_so_far(CheckpointFacts.of(checkpoint).history, project)
    return trial.model_copy(update={"scores": scores, "checkpoint": checkpoint.version})


class _Watcher:
    """Reads the validations out of the trial's snapshots while it trains, and stops it if Optuna says so."""

    def __init__(self, asked: optuna.Trial, launch: WatchedLaunch) -> None:
        self._asked, self._launch, self._polled_at = asked, launch, 0.0
        self.work = ""
        self.scores: list[float] = []

    def launch(self, job: Job) -> list[Answer]:
        self.work = job.work
        return self._launch(job, poll=lambda: self._poll(job))

    def _poll(self, job: Job) -> None:
        if time.monotonic() - self._polled_at < _SECONDS_BETWEEN_POLLS:
            return
        self._polled_at = time.monotonic()
        for latest in [name for name in files.list_names(self.work) if name.startswith("step-")][-1:]:
            with suppress(FileNotFoundError):  # It is still being uploaded, or has been pruned.
                history = History.model_validate_json(
                    files.read_bytes(files.join(self.work, latest, "history.json"))
                )
                for score in _best_so_far(history, job.project)[len(self.scores) :]:
                    self._asked.report(score, len(self.scores))
                    self.scores.append(score)
                    if self._asked.should_prune():
                        raise optuna.TrialPruned


def _best_so_far(history: History, project: Project) -> list[float]:
    metric = project.train.early_stopping.metric
    return list(accumulate((validation.metrics[metric] for validation in history.validations), max))


def _overrides(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def _distribution(own: Range) -> BaseDistribution:
    if own.low is None or own.high is None:
        return CategoricalDistribution([json.dumps(choice) for choice in own.choices])
    if isinstance(own.low, int) and isinstance(own.high, int):
        return IntDistribution(own.low, own.high, log=own.log)
    return FloatDistribution(own.low, own.high, log=own.log)


def _for_optuna(trial: Trial, space: dict[str, BaseDistribution]) -> optuna.trial.FrozenTrial:
    return optuna.trial.create_trial(
        state=optuna.trial.TrialState[trial.state.upper()],
        value=trial.scores[-1] if trial.scores else None,
        params=trial.drawn,
        distributions=space,
        intermediate_values=dict(enumerate(trial.scores)),
    )
