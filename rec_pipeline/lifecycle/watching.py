"""What the sensor on source files needs to know, without reading an event."""

from collections.abc import Collection, Iterator
from datetime import date, timedelta
from itertools import islice

from rec_pipeline.config.project import Project
from rec_pipeline.data.events import Events, events_recipe
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.erasures import ErasureLog


def work_to_do(pipelines: Collection[Pipeline], today: date) -> tuple[str, dict[date, str] | None]:
    """A version of the source files, and the dates to train. Those are `None` until all is ingested."""
    versions, logs = zip(*map(look_at_sources, pipelines), strict=True)
    if not all(logs):
        return "+".join(versions), None
    found = [dates_to_train(pipeline, log, today) for pipeline, log in zip(pipelines, logs, strict=True)]
    days = sorted({day for own in found for day in own})
    return "+".join(versions), {day: "+".join(own[day] for own in found if day in own) for day in days}


def look_at_sources(pipeline: Pipeline) -> tuple[str, Events | None]:
    """The version of the events as the files are now, and those events if they have been converted."""
    store = pipeline.store
    reader = pipeline.task.reader(pipeline.project)
    version = events_recipe(reader.find(store.uri), reader, ErasureLog.read(store)).version
    converted = store.find("events", version)
    return version, Events(store, converted) if converted else None


def dates_to_train(pipeline: Pipeline, events: Events, today: date) -> dict[date, str]:
    """The latest complete days that no run has finished, oldest first, with their datasets' versions."""
    store, project = pipeline.store, pipeline.project
    days = list(islice(_active_days(events, project, today), project.automation.watch_days))[::-1]
    verdicts = {one.inputs["dataset"]: VerdictFacts.of(one).passed for one in store.all("champion")}
    listed = {one.inputs["dataset"] for one in store.all("recommendations")}

    def finished(dataset: str) -> bool:
        """Whether its model was rejected or got its lists. `gc` may have removed those with the dataset."""
        return dataset in verdicts and (
            not verdicts[dataset] or dataset in listed or not store.find("dataset", dataset)
        )

    versions = {day: pipeline.task.dataset_recipe(events, day, project).version for day in days}
    return {day: version for day, version in versions.items() if not finished(version)}


def _active_days(events: Events, project: Project, today: date) -> Iterator[date]:
    """The days with events before `today`, latest first. A log without times yields `today`."""
    if not events.timed:
        yield today
    first = max(project.data.first_date or date.min, events.first_day or date.min)
    day: date | None = today
    while day and (day := events.last_active_day(day - timedelta(days=1))) and day >= first:
        yield day
