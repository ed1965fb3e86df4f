"""The one place that assembles assets, jobs, automation and resources."""

import dagster as dg

from assets.automation import INGEST_JOB, JOB, retraining_schedule, sensors
from assets.events import events
from assets.release import bundle, champion, evaluation, recommendations, refit
from assets.training import checkpoint, dataset, item_embeddings, item_features
from rec_pipeline.steps.dates import first_date
from resources.launcher import LauncherResource
from resources.project import ProjectResource
from resources.store import ArtifactReferences, StoreResource


def build_definitions(project: ProjectResource) -> dg.Definitions:
    settings = project.load()
    # Today is a partition too: a log without times runs under it, and so does one that began today.
    as_of = dg.DailyPartitionsDefinition(start_date=first_date(settings).isoformat(), end_offset=1)
    dated = [dataset, checkpoint, item_embeddings, evaluation, champion, refit, bundle, recommendations]
    jobs = [
        dg.define_asset_job(JOB, description="The whole graph for one as-of date."),
        dg.define_asset_job(INGEST_JOB, [events], description="Converts and checks new source files."),
    ]
    return dg.Definitions(
        assets=[
            events,
            item_features,
            *dg.map_asset_specs(lambda spec: spec.replace_attributes(partitions_def=as_of), dated),
        ],
        jobs=jobs,
        schedules=[retraining_schedule(settings.automation)],
        sensors=sensors(settings.automation, jobs),
        resources={
            "project": project,
            "store": StoreResource(project=project),
            "launcher": LauncherResource(),
            "io_manager": ArtifactReferences(),
        },
        # The graph is a chain and the heavy steps have processes of their own, so more would only cost time.
        executor=dg.in_process_executor,
    )
