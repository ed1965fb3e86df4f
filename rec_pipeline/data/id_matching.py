"""The pair of columns in which the event log and the catalogue hold the same item ids.

The first rows of the log's first file are compared with the whole catalogue. Small numbers match by chance,
so a column of numbers needs the name of an id too.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.catalogue_files import list_catalogue, open_catalogue
from rec_pipeline.data.event_columns import find_event_columns
from rec_pipeline.data.event_file import SECTION, open_log
from rec_pipeline.data.event_log import find_log
from rec_pipeline.data.reading.columns import SchemaError, named_column, plain
from rec_pipeline.data.reading.table import Table, is_list, matches
from rec_pipeline.data.reading.values import as_text, is_blank
from rec_pipeline.data.roles import CATALOGUE_ITEM, ITEM, TITLE, USER
from rec_pipeline.errors import InputError
from rec_pipeline.storage.files import FileInfo

_SAMPLED_ROWS = 2000
_SAMPLED_COLUMNS = 200
_MOST = 0.5
_NEARLY = 0.95
_FAR_FEWER = 0.25
_UNRANKED = (len(CATALOGUE_ITEM.tiers), 0)


@dataclass(frozen=True)
class IdMatch:
    """Several names stand for columns that match equally well. None leaves the choice to the names."""

    log: tuple[str, ...] = ()
    """Only where the log would be read by another column without the catalogue."""
    catalogue: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Pair:
    log: str
    catalogue: tuple[str, ...]
    share: float
    """Of the log's distinct ids: those that the catalogue has."""

    @property
    def same_name(self) -> bool:
        return any(_same_name(self.log, name) for name in self.catalogue)


def with_matching_item_column(data: DataSettings) -> DataSettings:
    """The settings, with the log's item column set if the catalogue shows it to be another than the usual."""
    if data.source.item_column or not (names := match_ids(data).log):
        return data
    if len(names) > 1:
        raise SchemaError(
            f"In {data.events}, the item could be {' or '.join(map(repr, names))}: the catalogue lists the "
            f"ids of each. Set {SECTION}.item_column to one of them."
        )
    return data.model_copy(update={"source": data.source.model_copy(update={"item_column": names[0]})})


def match_ids(data: DataSettings) -> IdMatch:
    if data.events and data.items and not (data.source.item_column and data.catalogue.item_column):
        with suppress(InputError):  # Each file's own reader says what is wrong with it.
            return _match(data, find_log(data).files[0], tuple(list_catalogue(data).files))
    return IdMatch()


@lru_cache(8)
def _match(data: DataSettings, log: FileInfo, catalogue: tuple[FileInfo, ...]) -> IdMatch:
    usual, samples = _sample_log(log, data)
    shares = _listed_shares(samples, catalogue, data)
    pairs = [_best_pair(name, own) for name, own in shares.items()]
    current = next((pair for pair in pairs if pair.log == usual), _Pair("", (), 0.0))
    rivals = [pair for pair in pairs if pair is not current and _beats(pair, current)]
    if not rivals:
        return IdMatch(catalogue=current.catalogue)
    most = max(pair.share for pair in rivals)
    standing = {
        pair: (not pair.same_name, ITEM.rank(pair.log) or _UNRANKED)
        for pair in rivals
        if pair.share >= _NEARLY * most
    }
    best = [pair for pair, own in standing.items() if own == min(standing.values())]
    return IdMatch(_without_copies([pair.log for pair in best], samples), best[0].catalogue)


def _beats(rival: _Pair, current: _Pair) -> bool:
    """The usual column stays unless it hardly matches, or only where it agrees with the catalogue's own."""
    is_original = rival.same_name and not current.same_name and rival.catalogue == current.catalogue
    return rival.share >= _MOST and current.share < (1 if is_original else _FAR_FEWER) * rival.share


def _best_pair(name: str, shares: Mapping[str, float]) -> _Pair:
    """Of the columns that match at all: one of the same name, else one named like an id, else any."""
    most = max(shares.values())
    matching = {column: share for column, share in shares.items() if share >= _FAR_FEWER * most}
    namesakes = {column: share for column, share in matching.items() if _same_name(name, column)}
    fitting = (
        namesakes
        or {column: share for column, share in matching.items() if CATALOGUE_ITEM.rank(column)}
        or matching
    )
    most = max(fitting.values())
    ranks = {
        column: CATALOGUE_ITEM.rank(column) or _UNRANKED
        for column in fitting
        if fitting[column] >= _NEARLY * most
    }
    return _Pair(name, tuple(column for column in ranks if ranks[column] == min(ranks.values())), most)


def _sample_log(file: FileInfo, data: DataSettings) -> tuple[str | None, dict[str, pa.Array]]:
    """The item column as the log alone gives it, and the first values of all columns that could be it."""
    with open_log(file.uri, data.source) as table:
        usual = None
        with suppress(SchemaError):
            usual = find_event_columns(table, data).item
        if data.source.item_column:
            return usual, _first_values(table, [usual] if usual else [])
        named = [*filter(None, [usual]), *ITEM.candidates(table)]
        samples = _first_values(table, [*named, *table.own_names[:_SAMPLED_COLUMNS]])

    def could_be_item(name: str) -> bool:
        if USER.rank(name) or TITLE.rank(name) or name == data.source.user_column:
            return False
        return len(samples[name].unique()) > 1 and matches(samples[name], r"\pL|^\d{6,}$").mean() > _MOST

    return usual, {name: own for name, own in samples.items() if name in named or could_be_item(name)}


def _listed_shares(
    samples: Mapping[str, pa.Array], catalogue: Sequence[FileInfo], data: DataSettings
) -> dict[str, dict[str, float]]:
    """For each sampled column: the share of its ids in each column of the catalogue that has any."""
    wanted = pa.chunked_array(samples.values(), pa.string()).unique()
    found: dict[str, set[str]] = defaultdict(set)
    for file in catalogue if len(wanted) else ():
        with open_catalogue(file, data) as table:
            for batch in table.batches(names) if (names := _key_columns(table, data)) else ():
                for name in names:
                    ids = as_text(batch.columns[name])
                    found[name].update(ids.filter(pc.is_in(ids, wanted)).unique().to_pylist())
    shares: dict[str, dict[str, float]] = defaultdict(dict)
    for name, sample in samples.items():
        ids = set(sample.to_pylist())
        for column, listed in found.items():
            share = len(ids & listed) / len(ids)
            if share >= _MOST or (share and (CATALOGUE_ITEM.rank(column) or _same_name(name, column))):
                shares[name][column] = share
    return shares


def _key_columns(table: Table, data: DataSettings) -> list[str]:
    """Those that are named like an id, and those with another value in nearly every row but for titles."""
    if not table.names:
        return []
    if chosen := data.catalogue.item_column:
        return [named_column(table, chosen, f"{table.section}.item_column")]
    named = [name for name in table.own_names if CATALOGUE_ITEM.rank(name) and not table.holds_lists(name)]
    others = [
        name
        for name in table.own_names[:_SAMPLED_COLUMNS]
        if not (name in named or TITLE.rank(name) or table.holds_lists(name) or _numbers_rows(table, name))
    ]
    samples = _first_values(table, others)
    return named + [name for name, own in samples.items() if len(own.unique()) >= _NEARLY * len(own)]


def _numbers_rows(table: Table, name: str) -> bool:
    """Whether it is the index that pandas and R write without a name."""
    return table.named and (name.isdigit() or plain(name) in ("unnamed0", "index", "indexlevel0"))


def _first_values(table: Table, names: Sequence[str]) -> dict[str, pa.Array]:
    """Of the columns that have any, without blanks."""
    samples = {}
    for name, values in table.head(names).items():
        values = values[:_SAMPLED_ROWS]
        texts = as_text(values.flatten() if is_list(values.type) else values)
        if len(texts := texts.filter(~is_blank(texts))):
            samples[name] = texts
    return samples


def _without_copies(names: Sequence[str], samples: Mapping[str, pa.Array]) -> tuple[str, ...]:
    return tuple(name for name in names if name == names[0] or samples[name] != samples[names[0]])


def _same_name(one: str, other: str) -> bool:
    return not one.isdigit() and plain(one.rpartition(".")[2]) == plain(other.rpartition(".")[2])
