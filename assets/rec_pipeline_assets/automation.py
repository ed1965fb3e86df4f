"""The schedule, the sensors on source files and on the champion, and those that raise alerts."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg

from rec_pipeline.config.operations import AutomationSettings
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.alerts import alert, staleness
from rec_pipeline.lifecycle.dates import today
from rec_pipeline.lifecycle.watching import work_to_do
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipelines
from rec_pipeline_assets.metadata import served_metadata
from rec_pipeline_assets.step import COMMAND_TAG, amended
from rec_pipeline_assets.upstream import unmade
from rec_pipeline_resources.names import Names
from rec_pipeline_resources.project import ProjectResource

JOB, INGEST_JOB = "pipeline", "ingest"

_SUGGESTED_CRON = "0 3 * * *"
_LEFT_TO_ITS_RUN = timedelta(minutes=10)
"""A run reports its own promotion, and the sensor must not overwrite that with less."""


def retraining_schedule(
    settings: AutomationSettings, names: Names, dates: dg.PartitionsDefinition
) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=names.of("retraining"),
        job_name=names.of(JOB),
        cron_schedule=settings.cron or _SUGGESTED_CRON,
        execution_timezone=settings.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING
        if settings.cron
        else dg.DefaultScheduleStatus.STOPPED,
    )
    def retraining(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Runs the whole graph for the last complete UTC day."""
        day = context.scheduled_execution_time.astimezone(UTC).date() - timedelta(days=1)
        if not dates.has_partition_key(day.isoformat()):
            return dg.SkipReason(f"{day} is not among the log's dates. Set automation.cron to go on daily.")
        return dg.RunRequest(partition_key=day.isoformat())

    return retraining


def sensors(
    project: ProjectResource, names: Names, jobs: list[Any], keys: Collection[dg.AssetKey]
) -> list[dg.SensorDefinition]:
    def status(on: object) -> dg.DefaultSensorStatus:
        return dg.DefaultSensorStatus.RUNNING if on else dg.DefaultSensorStatus.STOPPED

    settings = project.shared().automation
    every = settings.watch_seconds

    @dg.sensor(
        name=names.of("source_files"),
        jobs=jobs,
        minimum_interval_seconds=every,
        default_status=status(settings.watch),
    )
    def source_files() -> Iterator[dg.RunRequest | dg.SkipReason]:
        """Ingests new and changed files, and then retrains the recent dates whose events changed."""
        try:
            version, days = work_to_do(open_pipelines(project.models()).values(), today())
        except InputError as error:
            yield dg.SkipReason(str(error))
            return
        # Today's date is in the run keys, so a failed run is tried again each day.
        if days is None:  # Converting can take longer than a sensor may.
            yield dg.RunRequest(job_name=names.of(INGEST_JOB), run_key=f"{version}/{today()}")
            return
        for day, datasets in days.items():
            yield dg.RunRequest(
                job_name=names.of(JOB), partition_key=day.isoformat(), run_key=f"{datasets}/{today()}"
            )

    @dg.run_failure_sensor(
        name=names.of("failed_runs"),
        minimum_interval_seconds=min(every, 30),
        default_status=status(settings.webhook),
    )
    def failed_runs(context: dg.RunFailureSensorContext) -> None:
        """Tells the webhook of a run that failed before it had made this project's assets."""
        run = context.dagster_run
        if run.job_name not in {job.name for job in jobs} and unmade(context.instance, run).isdisjoint(keys):
            return
        errors = [event.step_failure_data for event in context.get_step_failure_events()]
        if COMMAND_TAG in run.tags and errors:  # The command raised its own alert, unless it was killed.
            return
        causes = [
            data.user_failure_data.description if data.user_failure_data else data.error_display_string
            for data in errors
        ]
        cause = (causes[0] if causes else None) or context.failure_event.message
        as_of = run.tags.get("dagster/partition")
        text = f"The run{f' for {as_of}' if as_of else ''} failed. {cause}"
        if not alert(project.shared(), "run_failed", text, as_of=as_of, run_id=run.run_id):
            raise dg.Failure("automation.webhook was not reached.")

    @dg.sensor(
        name=names.of("stale_champion"),
        minimum_interval_seconds=every,
        default_status=status(settings.webhook),
    )
    def stale_champion(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Tells the webhook, once a day, while a champion is older than `automation.stale_days`."""
        day, stale = today(), []
        for name, loaded in project.models().items():
            if (champion := current_champion(Store(loaded.store))) and (
                problem := staleness(champion, loaded, day)
            ):
                stale.append((loaded, f"{name}: {problem}" if name else problem, champion.bundle))
        if stale and context.cursor != day.isoformat():
            for loaded, problem, bundle in stale:
                if not alert(loaded, "champion_stale", problem, bundle=bundle):
                    raise dg.Failure("automation.webhook was not reached.")
            context.update_cursor(day.isoformat())
        return dg.SkipReason(" ".join(problem for _, problem, _ in stale) or "No champion is stale.")

    @dg.sensor(name=names.of("served"), minimum_interval_seconds=every, default_status=status(True))
    def served(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Updates the page of `champion` after a change from outside Dagster, such as a rollback."""
        changes, lately = [], datetime.now(UTC) - _LEFT_TO_ITS_RUN
        for model, loaded in project.models().items():
            champion = current_champion(store := Store(loaded.store))
            if champion and (champion.action != "gate" or champion.time < lately):
                key = names.key(model, "champion")
                changes.append(amended(context.instance, key, None, served_metadata(store)))
        return dg.SensorResult(asset_events=list(filter(None, changes)))

    return [source_files, failed_runs, stale_champion, served]
