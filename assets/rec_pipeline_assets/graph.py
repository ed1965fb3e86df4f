"""The one place that assembles assets, jobs, automation and resources."""

from collections.abc import Iterator

import dagster as dg

from rec_pipeline.config.project import Project
from rec_pipeline.config.split import TimeSplit
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.lifecycle.dates import first_date
from rec_pipeline_assets.automation import INGEST_JOB, JOB, retraining_schedule, sensors
from rec_pipeline_assets.events import events
from rec_pipeline_assets.monitoring import outcomes
from rec_pipeline_assets.release import bundle, champion, evaluation, recommendations, refit, reranking
from rec_pipeline_assets.training import blend, checkpoint, dataset, item_embeddings, item_features, sources
from rec_pipeline_resources.launcher import LauncherResource
from rec_pipeline_resources.project import ProjectResource, asset_key
from rec_pipeline_resources.store import ArtifactReferences, StoreResource


def build_definitions(project: ProjectResource) -> dg.Definitions:
    automation, models = project.shared().automation, project.models()
    # Today is a partition too: a log without times runs under it, and so does one that began today.
    first = min(map(first_date, models.values()))
    as_of = dg.DailyPartitionsDefinition(start_date=first.isoformat(), end_offset=1)
    logs = [asset_key(model, "events") for model in models]
    jobs = [
        dg.define_asset_job(JOB, description="The whole graph for one as-of date."),
        dg.define_asset_job(INGEST_JOB, logs, description="Converts and checks new source files."),
    ]
    return dg.Definitions(
        assets=[asset for model, own in models.items() for asset in _assets_of(model, own, as_of)],
        jobs=jobs,
        schedules=[retraining_schedule(automation)],
        sensors=sensors(automation, jobs),
        resources={
            "project": project,
            "store": StoreResource(project=project, launcher=LauncherResource()),
            "io_manager": ArtifactReferences(),
        },
        # The heavy steps have processes of their own and use the whole machine, so more would only cost time.
        executor=dg.in_process_executor,
    )


def _assets_of(
    model: str, settings: Project, as_of: dg.PartitionsDefinition
) -> Iterator[dg.AssetsDefinition]:
    graphs = [asset_key(graph, "item_embeddings") for graph in sorted(settings.graphs)]
    yield events.of(model)
    yield item_features.of(model, deps=graphs, partitions_def=as_of if graphs else None)
    yield checkpoint.of(model, deps=[asset_key(model, "item_features")], partitions_def=as_of)
    for template in (dataset, item_embeddings, refit, bundle, recommendations):
        yield template.of(model, partitions_def=as_of)
    if settings.task is RETRIEVAL:
        yield outcomes.of(model, partitions_def=as_of)
    # The report shows the outcomes.
    scored = [asset_key(model, "outcomes")] if settings.task is RETRIEVAL else []
    yield champion.of(model, deps=scored, partitions_def=as_of)
    needs, order = [], None
    if settings.task is RETRIEVAL and isinstance(settings.split, TimeSplit):
        yield sources.of(model, partitions_def=as_of)
        yield blend.of(model, deps=[asset_key(model, "sources")], partitions_def=as_of)
        needs += [asset_key(model, "blend")]
    if rerank := settings.recommend.rerank:
        yield reranking.of(model, deps=[asset_key(rerank.model, "checkpoint")], partitions_def=as_of)
        # The test waits for the ranker's promotion. To depend on its bundle would skip it after a rejection.
        needs, order = [*needs, asset_key(rerank.model, "champion")], {"dagster/priority": "-1"}
    yield evaluation.of(model, deps=needs, partitions_def=as_of, op_tags=order)
