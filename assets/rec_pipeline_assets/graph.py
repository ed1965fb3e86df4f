"""The one place that assembles assets, jobs, automation and resources."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import dagster as dg

from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.data.summary import EPOCH
from rec_pipeline.errors import PipelineError
from rec_pipeline.lifecycle.dates import first_date, last_date
from rec_pipeline_assets.automation import INGEST_JOB, JOB, retraining_schedule, sensors
from rec_pipeline_assets.events import events
from rec_pipeline_assets.monitoring import outcomes
from rec_pipeline_assets.release import bundle, champion, evaluation, recommendations, refit, reranking
from rec_pipeline_assets.template import Template
from rec_pipeline_assets.training import blend, checkpoint, dataset, item_embeddings, item_features, sources
from rec_pipeline_resources.names import Names
from rec_pipeline_resources.project import ProjectResource
from rec_pipeline_resources.store import resources

log = logging.getLogger("rec_pipeline")

Upstream = str | Sequence[str] | dg.AssetKey | dg.AssetSpec | dg.AssetsDefinition | dg.AssetDep


def build_definitions(
    file: str | os.PathLike[str],
    key_prefix: str | Sequence[str] | None = None,
    upstream: Iterable[Upstream] = (),
) -> dg.Definitions:
    """The definitions of the project `file`, to merge into a code location that has others.

    Every asset key starts with `key_prefix`, and so do the names of the jobs, sensors and resources.
    Ingestion waits for the `upstream` assets. In a key or prefix given as text, `/` separates the parts.
    """
    prefix = key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix or ()
    if isinstance(upstream, str | dg.AssetKey | dg.AssetSpec | dg.AssetsDefinition | dg.AssetDep):
        upstream = [upstream]
    parents = [dg.AssetKey.from_user_string(one) if isinstance(one, str) else one for one in upstream]
    project = ProjectResource(str(Path(file).expanduser().absolute()))
    return assemble(project, Names(tuple(filter(None, prefix)), shared=True), parents)


def assemble(
    project: ProjectResource,
    names: Names = Names(),  # noqa: B008 (frozen)
    upstream: Sequence[Upstream] = (),
    until: date = date.min,
) -> dg.Definitions:
    """The partitions reach at least `until`, even if the log ended before."""
    models = project.models()
    as_of = _dates(models.values(), until)
    assets = [one for model, own in models.items() for one in _assets_of(names, model, own, as_of, upstream)]
    keys, logs = [one.key for one in assets], [names.key(model, "events") for model in models]
    # The heavy steps have processes of their own and use the whole machine, so more would only cost time.
    job = partial(dg.define_asset_job, executor_def=dg.in_process_executor)
    jobs = [
        job(names.of(JOB), keys, description="The whole graph for one as-of date."),
        job(names.of(INGEST_JOB), logs, description="Converts and checks new source files."),
    ]
    return dg.Definitions(
        assets=assets,
        jobs=jobs,
        schedules=[retraining_schedule(project.shared().automation, names, as_of)],
        sensors=sensors(project, names, jobs, keys),
        resources=resources(project, names),
        executor=None if names.shared else dg.in_process_executor,
    )


def _dates(models: Collection[Project], until: date) -> dg.PartitionsDefinition:
    """The days of the logs. Today is one too: a log without times runs under it, as does one begun today."""
    try:
        first, ends = min(map(first_date, models)), list(map(last_date, models))
    except PipelineError as error:  # The code location must load, for the sake of its other definitions.
        log.warning("The log's dates are unknown. %s", error)
        first, ends = min(model.data.first_date or EPOCH.date() for model in models), [None]
    if not all(ends):
        return dg.DailyPartitionsDefinition(start_date=str(first), end_offset=1)
    after = max(until, *filter(None, ends)) + timedelta(days=1)
    return dg.DailyPartitionsDefinition(start_date=str(first), end_date=str(after), end_offset=1)


def _assets_of(
    names: Names, model: str, settings: Project, as_of: dg.PartitionsDefinition, upstream: Sequence[Upstream]
) -> Iterator[dg.AssetsDefinition]:
    own = partial(names.key, model)
    graphs = [names.key(graph, "item_embeddings") for graph in sorted(settings.graphs)]
    yield events.of(names, model, deps=upstream)
    # The catalogue may come from upstream too, and `events` does the waiting.
    after = [*graphs, own("events")] if upstream else graphs
    yield item_features.of(names, model, deps=after, partitions_def=as_of if graphs else None)
    dated: dict[Template, list[dg.AssetKey]] = {
        template: []
        for template in (dataset, item_embeddings, evaluation, champion, refit, bundle, recommendations)
    }
    dated[checkpoint] = [own("item_features")]
    if settings.task is RETRIEVAL:
        dated |= {outcomes: [], champion: [own("outcomes")]}  # The report shows the outcomes.
        if settings.has_counts:
            dated |= {sources: [], blend: [own("sources")], evaluation: [own("blend")]}
    if rerank := settings.recommend.rerank:
        dated[reranking] = [names.key(rerank.model, "checkpoint")]
        dated[evaluation].append(names.key(rerank.model, "bundle"))  # It waits for the ranker's promotion.
    for template, deps in dated.items():
        yield template.of(names, model, deps=deps, partitions_def=as_of)
