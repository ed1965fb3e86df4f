"""The `dataset` step: the events up to a date, indexed, filtered, split and written as shards."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.outputs import RecommendSettings
from rec_pipeline.config.split import Split, TimeSplit
from rec_pipeline.data.events import Events, count_until
from rec_pipeline.data.id_list import excluded_users
from rec_pipeline.data.sequences import DAY, as_date, end_of
from rec_pipeline.errors import InputError
from rec_pipeline.progress import report
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset.encoding import open_encoder
from rec_pipeline.tasks.recommend.dataset.filters import keep_core, without_duplicates
from rec_pipeline.tasks.recommend.dataset.parts import count_items, write_guests, write_parts
from rec_pipeline.tasks.recommend.dataset.periods import choose_periods
from rec_pipeline.tasks.recommend.dataset.splitting import ByPeriod, LeaveOneOut
from rec_pipeline.tasks.recommend.dataset.spool import Spool
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts

_CODE_VERSION = 1

_CONTENT_SETTINGS = {"lookback_days", "min_user_events", "min_item_events", "drop_duplicates", "recent_days"}
_DEFAULTS = RecommendSettings()


def build_dataset(
    store: Store,
    events: Events,
    as_of: date,
    data: DataSettings,
    split: Split,
    recommend: RecommendSettings = _DEFAULTS,
) -> Artifact:
    """The dataset of the events up to the last active day by `as_of`; built unless it exists.

    Its version and its bytes follow from those events, the excluded users and the settings that shape
    it. The date itself, the place of the files and the memory limit play no part.
    """
    if not events.timed and isinstance(split, TimeSplit):
        raise InputError("The log has no times, so it cannot be split by time. Set split.kind=leave_one_out.")
    if not events.timed and data.lookback_days:
        raise InputError("The log has no times, so data.lookback_days cannot apply. Remove that setting.")
    excluded = excluded_users(data)
    recipe = dataset_recipe(events, as_of, excluded, data, split, recommend)

    def make(draft: Draft) -> SequenceDatasetFacts:
        with files.scratch_folder() as scratch:
            log = _encode(draft, events, events.cutoff(as_of), excluded, data, split, scratch)
            return _split_and_write(draft, log, data, split, recommend, scratch)

    return store.produce(recipe, make)


def dataset_recipe(
    events: Events,
    as_of: date,
    excluded: list[str],
    data: DataSettings,
    split: Split,
    recommend: RecommendSettings,
) -> Recipe:
    periods = {"recommend": recommend.model_dump(mode="json", include={"horizon_days", "target_events"})}
    periods["recommend"] |= {"sources": ["model"]} if _has_short_validation(split, recommend) else {}
    return Recipe(
        kind="dataset",
        code_version=_CODE_VERSION,
        inputs={
            "events": events.digest(events.cutoff(as_of)),
            "excluded_users": events.erasures.exclusion_digest(excluded),
        },
        settings={
            "data": data.model_dump(mode="json", include=_CONTENT_SETTINGS),
            "split": split.model_dump(mode="json"),
            **(periods if isinstance(split, TimeSplit) else {}),
        },
    )


def _has_short_validation(split: Split, recommend: RecommendSettings) -> bool:
    """The network alone needs no labels for a blend, and each period of them leaves it staler in the test."""
    return isinstance(split, TimeSplit) and not split.validation_days and recommend.sources == ("model",)


@dataclass(frozen=True)
class _EncodedLog:
    spool: Spool
    guests: Spool
    item_ids: pa.Array
    last_day: int
    timed: bool
    dropped: dict[str, int]
    """Events left out so far, by the setting that did it."""
    event_types: list[str]


def _encode(
    draft: Draft,
    events: Events,
    as_of: date,
    excluded: list[str],
    data: DataSettings,
    split: Split,
    scratch: Path,
) -> _EncodedLog:
    """Writes the users and titles, and spools the events that pass all but the core filter."""
    total = count_until(events, as_of)
    end = end_of(as_of) if events.timed else None
    _report(0, "indexing")
    with open_encoder(
        events.parts(as_of),
        end,
        excluded,
        data.memory_limit,
        scratch,
        events.local_part,
        isinstance(split, TimeSplit),
    ) as encoder:
        included, last = encoder.extent()
        if not included:
            raise InputError("Every event is of a user who is listed in data.exclude_users.")
        last_day = last // DAY
        encoder.index("user")
        _write_table(draft, "users.parquet", pa.table({"user_id": encoder.ids("user")}))
        if titles := encoder.titles():
            _write_table(draft, "titles.parquet", titles)
        _report(15, "indexing")
        item_rows = encoder.index("item")
        spool, guests = (Spool(scratch / name, item_rows) for name in ("users", "guests"))
        _report(25, "sorting")
        since = (last_day + 1 - data.lookback_days) * DAY if data.lookback_days else None
        recent = 0
        for rows in encoder.sequences(since):
            spool.append(without_duplicates(rows) if data.drop_duplicates else rows)
            recent += len(rows.items)
            _report(55 + 10 * recent / included, "sorting")
        for rows in encoder.guests(since) if isinstance(split, TimeSplit) else ():
            guests.append(without_duplicates(rows) if data.drop_duplicates else rows)
        dropped = {
            "exclude_users": total - included,
            "lookback_days": included - recent,
            "drop_duplicates": recent - spool.events,
        }
        types = encoder.labels.get("types", [])
        return _EncodedLog(spool, guests, encoder.ids("item"), last_day, events.timed, dropped, types)


def _split_and_write(
    draft: Draft,
    log: _EncodedLog,
    data: DataSettings,
    split: Split,
    recommend: RecommendSettings,
    scratch: Path,
) -> SequenceDatasetFacts:
    spool, unfiltered = log.spool, log.spool.events
    _report(65, "splitting")
    keep_core(spool, data.min_user_events, data.min_item_events)
    if not len(spool):
        raise InputError(
            f"No events are left after the core filter. Lower data.min_user_events ({data.min_user_events}) "
            f"or data.min_item_events ({data.min_item_events})."
        )
    periods = None
    if isinstance(split, TimeSplit):
        types = _target_types(recommend.target_events, log.event_types)
        short = _has_short_validation(split, recommend)
        periods = choose_periods(spool, split, log.last_day, recommend.horizon_days, types, short)
    splitter = ByPeriod(spool, split, periods) if periods else LeaveOneOut(spool, split)
    counts = count_items(spool, splitter, data.recent_days)
    used = counts.pop("events") > 0
    _write_table(draft, "items.parquet", pa.table({"item_id": log.item_ids, **counts}))
    facts = write_parts(draft, spool, splitter, scratch, lambda share: _report(80 + 19 * share, "writing"))
    if data.min_item_events > 1:
        log.guests.rewrite(lambda rows: rows.where(used[rows.items]))
    if len(log.guests):
        write_guests(draft, log.guests, scratch)
    _report(100, "")
    return SequenceDatasetFacts(
        **facts,
        items=int(used.sum()),
        guest_events=log.guests.events,
        item_rows=spool.item_rows,
        event_types=log.event_types,
        last_day=as_date(log.last_day) if log.timed else None,
        windows=periods.windows.dates() if periods else None,
        periods=splitter.period_facts(),
        dropped=log.dropped | {"core_filter": unfiltered - spool.events},
    )


def _target_types(wanted: tuple[str, ...] | None, known: list[str]) -> list[int] | None:
    if wanted and not known:
        raise InputError(
            "recommend.target_events needs a column of event types. Set data.source.type_column."
        )
    if missing := [name for name in wanted or () if name.lower() not in known]:
        raise InputError(
            f"recommend.target_events names {missing[0]!r}, and the log has {', '.join(known[:20])}."
        )
    return sorted({known.index(name.lower()) for name in wanted}) if wanted else None


def _report(percent: float, note: str) -> None:
    """The stages' percentages are roughly their shares of the time on a large log."""
    report("Building the dataset", int(percent), 100, note)


def _write_table(draft: Draft, name: str, table: pa.Table) -> None:
    with draft.writing(name) as path:
        pq.write_table(table, path, compression="zstd", use_dictionary=False, store_schema=False)
