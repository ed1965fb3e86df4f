"""The one place that assembles assets, jobs, automation and resources."""

from collections.abc import Iterator

import dagster as dg

from rec_pipeline.config.project import Project
from rec_pipeline.lifecycle.dates import first_date
from rec_pipeline_assets.automation import INGEST_JOB, JOB, retraining_schedule, sensors
from rec_pipeline_assets.events import events
from rec_pipeline_assets.release import bundle, champion, evaluation, recommendations, refit, reranking
from rec_pipeline_assets.training import checkpoint, dataset, item_embeddings, item_features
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
    for template in (dataset, item_embeddings, evaluation, champion, refit):
        yield template.of(model, partitions_def=as_of)
    # A promotion makes its lists, so it waits for the ranker that orders them.
    after_ranker = {"dagster/priority": "-1"} if settings.recommend.rerank else None
    yield bundle.of(model, partitions_def=as_of, op_tags=after_ranker)
    verdicts = []
    if rerank := settings.recommend.rerank:
        yield reranking.of(model, deps=[asset_key(rerank.model, "checkpoint")], partitions_def=as_of)
        verdicts = [asset_key(rerank.model, "champion")]
    # Lists run last, when every champion is settled. Depending on the ranker's bundle would skip them if the
    # ranker is rejected. A ranker's own lists run later still, and re-rank those of a rejected retriever.
    last = {"dagster/priority": "-1" if rerank else "-2"}
    yield recommendations.of(model, deps=verdicts, partitions_def=as_of, op_tags=last)
