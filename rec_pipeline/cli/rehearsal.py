"""The steps of a run that come before training, done in a temporary store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.data.active_days import first_active_day, last_active_day
from rec_pipeline.data.checks import check_events
from rec_pipeline.data.events import Events
from rec_pipeline.data.facts import DatasetFacts
from rec_pipeline.errors import InputError
from rec_pipeline.evaluation.gate import check_count
from rec_pipeline.lifecycle.checkpoint import check_setup, check_store
from rec_pipeline.lifecycle.dataset import make_dataset
from rec_pipeline.lifecycle.dates import choose_as_of
from rec_pipeline.lifecycle.item_features import features_read
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.log_traits import count_test_users, log_traits

_FEWEST_DAYS_TO_SPLIT = 3


@dataclass
class Rehearsal:
    project: Project
    traits: dict[str, str] = field(default_factory=dict)
    """What kind of log it is, and what follows from that."""
    obstacles: list[str] = field(default_factory=list)
    """Why a run would stop, or could promote no model."""
    warnings: list[str] = field(default_factory=list)
    has_dataset: bool = False

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.obstacles.append(f"A run would stop. {error}")


def rehearse(pipeline: Pipeline, events: Events, without_periods: Project | None) -> Rehearsal:
    """Of the pipeline's project, or of `without_periods` if the log has no period to hold out.

    Datasets go to the pipeline's store. The project's own is at most read.
    """
    rehearsal = _rehearse_dataset(pipeline, events)
    if without_periods and not rehearsal.has_dataset:
        other = _rehearse_dataset(pipeline.with_project(without_periods), events)
        if other.has_dataset or _active_days(events) < _FEWEST_DAYS_TO_SPLIT:
            rehearsal = other
            rehearsal.traits["no period to test on" if events.timed else "no times"] = (
                "So split.kind is leave_one_out: each user's last event is tested, and the lists come from "
                + ("recommend.sources." if other.project.has_counts else "the network alone.")
            )
    project = rehearsal.project
    with rehearsal.noting_errors():
        pipeline.task.check_inputs(project)
        if not project.data.items:  # This refuses a model that needs a catalogue, and computes nothing.
            features_read(pipeline)
    with rehearsal.noting_errors():
        check_setup(pipeline)
        if files.is_local(project.store):  # A bucket may be out of reach where the file is written.
            check_store(Store(project.store), project)
    failed = [finding for finding in check_events(events, project.data) if not finding.passed]
    rehearsal.obstacles[:0] = [f"A run would stop. {one.message}" for one in failed if one.blocking]
    rehearsal.warnings = [one.message for one in failed if not one.blocking]
    return rehearsal


def _rehearse_dataset(pipeline: Pipeline, events: Events) -> Rehearsal:
    rehearsal = Rehearsal(project := pipeline.project)
    with rehearsal.noting_errors():
        dataset = make_dataset(pipeline, events, choose_as_of(events, project, None))
        rehearsal.has_dataset, tested = True, DatasetFacts.of(dataset).test_targets
        if project.task is RETRIEVAL:
            rehearsal.traits = log_traits(dataset, project.recommend)
            tested = count_test_users(dataset, project.recommend)
        too_few = check_count(tested, project.task.unit, project.gate)
        rehearsal.obstacles += [f"A run would promote no model. {check.message}" for check in too_few]
    return rehearsal


def _active_days(events: Events) -> int:
    counts = events.summary.daily_events()
    first, last = first_active_day(counts), last_active_day(counts)
    return sum(first <= day <= last for day in counts)
