"""What the sensor on source files needs to know, without reading an event."""

from datetime import date

from rec_pipeline.config.project import Project
from rec_pipeline.data.dataset import dataset_recipe
from rec_pipeline.data.event_log import find_log
from rec_pipeline.data.events import Events, events_recipe
from rec_pipeline.data.id_list import excluded_users
from rec_pipeline.storage.store import Store


def look_at_sources(store: Store, project: Project) -> tuple[str, Events | None]:
    """The version of the events as the files are now, and those events if they have been converted."""
    version = events_recipe(find_log(project.data, store.uri), project.data).version
    converted = store.find("events", version)
    return version, Events(store, converted) if converted else None


def dates_to_train(store: Store, project: Project, events: Events, today: date) -> dict[date, str]:
    """Of the latest complete days, those that no run has finished, with their datasets. Oldest first."""
    first = project.data.first_date or date.min
    days = [day for day in events.daily_counts() if first <= day < today] if events.timed else [today]
    verdicts = {one.manifest.recipe.inputs["dataset"]: one.facts["passed"] for one in store.all("champion")}
    listed = {one.manifest.recipe.inputs["dataset"] for one in store.all("recommendations")}

    def finished(dataset: str) -> bool:
        """Turned away, or taken as far as its lists, which `gc` may have removed with it since."""
        return dataset in verdicts and (
            not verdicts[dataset] or dataset in listed or not store.find("dataset", dataset)
        )

    excluded = excluded_users(project.data)
    versions = {
        day: dataset_recipe(events, day, excluded, project.data, project.split).version
        for day in days[-project.automation.watch_days :]
    }
    return {day: version for day, version in versions.items() if not finished(version)}
