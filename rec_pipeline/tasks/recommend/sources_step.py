"""The `sources` step: the counted sources, fitted up to the start of each period and up to the log's end."""

from collections.abc import Collection, Iterator

import pyarrow as pa
from threadpoolctl import threadpool_limits

from rec_pipeline import progress
from rec_pipeline.config.outputs import SOURCE_NAMES
from rec_pipeline.config.project import Project
from rec_pipeline.data.catalogue import catalogue_digest, read_titles
from rec_pipeline.data.database import open_database
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.sequences import DAY, Sequences, as_date, as_of_time
from rec_pipeline.data.shards import Shards
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.bundled_items import described
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts, SourcesFacts
from rec_pipeline.tasks.recommend.results import COUNTED_BASELINES
from rec_pipeline.tasks.recommend.sources.counted import Arrays, Cut
from rec_pipeline.tasks.recommend.sources.counts import write_counts
from rec_pipeline.tasks.recommend.sources.fitting import (
    count_types,
    fit_sources,
    load_events,
    number_items,
    own_schema,
)
from rec_pipeline.tasks.recommend.sources.registry import in_order, plugin_versions
from rec_pipeline.tasks.recommend.sources.terms import Terms, read_terms

_CODE_VERSION = 2
_BYTES_AN_EVENT = 1000
"""More than counting two cuts takes."""


def wanted_sources(project: Project, dataset: Artifact) -> list[str]:
    """`recommend.sources`, or all that apply. Without periods there is nothing to count up to."""
    if not SequenceDatasetFacts.of(dataset).periods:
        return ["model"]
    usual = [name for name in SOURCE_NAMES if name != "content" or project.data.items]
    return in_order(project.recommend.sources or usual)


def source_settings(names: list[str]) -> dict[str, object]:
    """For a recipe: the sources, with the versions of those that are plug-ins."""
    return {"sources": names} | ({"plugins": versions} if (versions := plugin_versions(names)) else {})


def count_sources(pipeline: Pipeline, dataset: Artifact, needed: Collection[str] = ()) -> Artifact:
    """Fits the project's sources, and those that an earlier blend has `needed`."""
    store, project = pipeline.store, pipeline.project
    if not project.data.events:  # Given only the store, the catalogue is unknown.
        for stored in reversed(store.all("sources")):
            if stored.inputs["dataset"] == dataset.version and {*needed} <= {*stored.settings["sources"]}:
                return stored
    names = in_order([*wanted_sources(project, dataset), *needed])
    terms = read_terms(project.data, project.features) if "content" in names and project.data.items else None
    inputs = {"dataset": dataset.version, "catalogue": catalogue_digest(project.data)}
    inputs |= {"terms": terms.digest} if terms else {}
    recipe = Recipe(
        kind="sources", code_version=_CODE_VERSION, inputs=inputs, settings=source_settings(names)
    )
    return store.produce(recipe, lambda draft: _count(draft, project, dataset, names, terms))


def _count(
    draft: Draft, project: Project, dataset: Artifact, names: list[str], terms: Terms | None
) -> SourcesFacts:
    facts = SequenceDatasetFacts.of(dataset)
    if not (periods := facts.periods):
        return SourcesFacts(sources=[], cuts=[])
    plan, titles = dict(_plan(facts, names)), read_titles(project.data)
    logged = read_parquet(dataset, "items.parquet", ["item_id"])["item_id"].combine_chunks()
    catalogued = titles["item_id"].combine_chunks().cast(logged.type).sort()

    def fit(time: int) -> tuple[Cut, pa.Table, dict[str, Arrays]]:
        with own_schema(database, time) as cursor:
            ids = logged.take(number_items(cursor, time))
            ids = pa.concat_arrays([ids, catalogued.filter(numbers_in(catalogued, ids) < 0)])
            types = facts.event_types[: count_types(cursor, time)]
            cut = Cut(
                time=time,
                horizon_days=periods.horizon_days,
                items=len(ids),
                event_types=types,
                target_types=periods.target_types,
                plugins=plugin_versions(names),
            )
            items = described(ids, dataset, titles) if time == max(plan) else pa.table({"item_id": ids})
            return cut, items, fit_sources(cursor, cut, plan[time], terms.of(ids) if terms else None)

    # DuckDB leaves cores idle on a small log, so two cuts are counted at once where memory is plentiful.
    is_small = facts.events * _BYTES_AN_EVENT < project.data.memory_limit
    with (
        files.scratch_folder() as scratch,
        open_database(project.data.memory_limit, scratch) as database,
        threadpool_limits(1, "blas"),  # Its threads would spin while DuckDB's work.
    ):
        parts = ("histories", "guests") if facts.guest_events else ("histories",)
        histories = (
            Sequences.from_arrow(table) for part in parts for _, table in Shards(dataset, part).scan()
        )
        load_events(database, histories, periods.target_types)
        for done, counted in enumerate(prefetched(fit, plan, 2) if is_small else map(fit, plan), 1):
            write_counts(draft, *counted)
            progress.report("Counting", done, len(plan))
    return SourcesFacts(
        sources=sorted(set().union(*plan.values())), cuts=[as_date(time // DAY) for time in plan]
    )


def _plan(facts: SequenceDatasetFacts, names: list[str]) -> Iterator[tuple[int, set[str]]]:
    """Each cut's time, oldest first, with the sources that are asked there."""
    counted = {"trending", *names} - {"model"}
    yield from ((time, counted) for time in facts.cuts("validation") if len(names) > 1)
    yield from ((time, counted | {*COUNTED_BASELINES, "together"}) for time in facts.cuts("test"))
    yield as_of_time(facts.last_day), counted | {"together"}
