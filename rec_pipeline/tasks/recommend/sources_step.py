"""The `sources` step: the counted sources, fitted up to the start of each period and up to the log's end."""

from collections.abc import Collection, Iterator

import pyarrow as pa
from threadpoolctl import threadpool_limits

from rec_pipeline import progress
from rec_pipeline.config.outputs import ALL_SOURCES, SOURCE_NAMES
from rec_pipeline.config.project import Project
from rec_pipeline.data.catalogue import catalogue_digest, read_titles
from rec_pipeline.data.database import open_database
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import DAY, Sequences, as_date, as_of_time
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.bundled_items import described
from rec_pipeline.tasks.recommend.dataset.parts import counted_histories
from rec_pipeline.tasks.recommend.dataset.splitting import LeaveOneOut
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts, SourcesFacts
from rec_pipeline.tasks.recommend.results import COUNTED_BASELINES
from rec_pipeline.tasks.recommend.sources.by_position import laid_out
from rec_pipeline.tasks.recommend.sources.counted import Cut, Past
from rec_pipeline.tasks.recommend.sources.counts import write_cut, write_source
from rec_pipeline.tasks.recommend.sources.pair_log import PairLog
from rec_pipeline.tasks.recommend.sources.registry import in_order, plugin_versions, source_class
from rec_pipeline.tasks.recommend.sources.terms import Terms, read_terms

_CODE_VERSION = 3


def wanted_sources(project: Project, dataset: Artifact) -> list[str]:
    """`recommend.sources`. By default all that apply, and under `leave_one_out` the network alone."""
    periods = SequenceDatasetFacts.of(dataset).periods
    named = set(project.recommend.sources or [ALL_SOURCES if periods else "model"])
    usual = [name for name in SOURCE_NAMES if name != "content" or project.data.items]
    return in_order(named - {ALL_SOURCES} | set(usual if ALL_SOURCES in named else ()))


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
    if not (periods := facts.periods) and names == ["model"]:
        return SourcesFacts(sources=[], cuts=[])
    plan, titles = dict(_plan(facts, names)), read_titles(project.data)
    logged = read_parquet(dataset, "items.parquet", ["item_id"])["item_id"].combine_chunks()
    histories = counted_histories(dataset)
    if not periods:
        logged, histories = _by_position(logged, histories, facts)
    catalogued = titles["item_id"].combine_chunks().cast(logged.type).sort()
    horizon_days, target_types = (periods.horizon_days, periods.target_types) if periods else (1, None)

    def past_at(time: int) -> Past:
        ids = logged.filter(log.items_before(time))
        ids = pa.concat_arrays([ids, catalogued.filter(numbers_in(catalogued, ids) < 0)])
        cut = Cut(
            time=time,
            horizon_days=horizon_days,
            items=len(ids),
            event_types=facts.event_types[: log.types_before(time)],
            target_types=target_types,
            plugins=plugin_versions(names),
            by_position=not periods,
        )
        write_cut(
            draft, cut, described(ids, dataset, titles) if time == max(plan) else pa.table({"item_id": ids})
        )
        return Past(log, database, cut, terms.of(ids) if terms else None)

    counted = sorted(set().union(*plan.values()))
    with (
        files.scratch_folder() as scratch,
        open_database(project.data.memory_limit, scratch) as database,
        threadpool_limits(1, "blas"),  # Cuts are counted side by side.
    ):
        progress.report("Counting", 0, len(counted))
        log = PairLog(scratch, histories, len(logged), target_types)
        pasts = list(map(past_at, plan))
        for done, name in enumerate(counted, 1):
            asked = [past for past in pasts if name in plan[past.cut.time]]
            for past, arrays in zip(asked, source_class(name).fit_each(asked), strict=True):
                write_source(draft, past.cut, name, arrays)
            progress.report("Counting", done, len(counted))
    return SourcesFacts(sources=counted, cuts=[as_date(time // DAY) for time in plan])


def _by_position(
    ids: pa.Array, histories: Iterator[Sequences], facts: SequenceDatasetFacts
) -> tuple[pa.Array, Iterator[Sequences]]:
    """Each user's events fall on the sides of the cuts that `leave_one_out` gives them.

    Items are numbered anew, by id. The dataset's numbers go by first events, held-out ones among them.
    """
    numbers = numbers_in(ids, ordered := ids.sort())

    def around_the_cuts(rows: Sequences) -> Sequences:
        held_out = rows.lengths - LeaveOneOut.before(rows, "validation")
        return laid_out(rows.renumber(numbers), facts.cuts("validation").start + held_out * DAY)

    return ordered, map(around_the_cuts, histories)


def _plan(facts: SequenceDatasetFacts, names: list[str]) -> Iterator[tuple[int, set[str]]]:
    """Each cut's time, oldest first, with the sources that are asked there."""
    counted = {"trending", *names} - {"model"}
    tested, together = counted | {*COUNTED_BASELINES}, {"together"} if facts.periods else set()
    if not facts.periods:  # The test is repeated with these counts.
        yield facts.cuts("validation").start, tested
    elif len(names) > 1:
        yield from ((time, counted) for time in facts.cuts("validation"))
    yield from ((time, tested | together) for time in facts.cuts("test"))
    yield as_of_time(facts.last_day), counted | together
