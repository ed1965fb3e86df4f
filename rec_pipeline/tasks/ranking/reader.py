"""The impressions of one source file. Every row becomes an example or is rejected with a reason."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.impressions import ImpressionSettings
from rec_pipeline.config.split import Split
from rec_pipeline.data.event_columns import event_names
from rec_pipeline.data.event_file import SECTION, EventBatch
from rec_pipeline.data.reading.columns import named_column, plain
from rec_pipeline.data.reading.opening import open_table
from rec_pipeline.data.reading.sql import Where
from rec_pipeline.data.reading.table import Table
from rec_pipeline.data.records.reader import RecordReader, Stamps
from rec_pipeline.data.summary import Summary
from rec_pipeline.data.users import UserSet
from rec_pipeline.errors import InputError
from rec_pipeline.tasks.ranking.fields import (
    feature_fields,
    id_fields,
    key,
    read_fields,
    read_outcomes,
    user_columns,
)


class ImpressionReader(RecordReader):
    def __init__(self, data: DataSettings, split: Split, declared: ImpressionSettings) -> None:
        if not declared.labels or not declared.feature_columns:
            raise InputError(
                f"A ranker needs impressions.labels and at least one feature. `rec-pipeline init --events "
                f"{data.events or 'URI'} --set model.kind=masknet` proposes them."
            )
        super().__init__(data, split)
        self.declared, sides = declared, {"users": declared.user_column, "items": declared.item_column}
        self.counted = {side: key("id", column) for side, column in sides.items() if column}
        self.user_columns = user_columns(declared)

    def settings(self, uri: str) -> dict[str, Any]:
        declared = self.declared
        return super().settings(uri) | {
            "fields": sorted({field.key for field in (*feature_fields(declared), *id_fields(declared))}),
            "labels": {name: [own.column, own.positive] for name, own in declared.labels.items()},
            "weights": {name: own.weights for name, own in declared.categorical.items() if own.weights},
            "sizes": {own.column: own.size for own in declared.vectors.values() if own.size},
            **declared.model_dump(mode="json", include={"separator", "weight_column"}),
        }

    def open(self, uri: str) -> "_ImpressionFile":
        return _ImpressionFile(uri, self)


class _ImpressionFile:
    def __init__(self, uri: str, reader: ImpressionReader) -> None:
        self._uri, self._reader = uri, reader
        self.summary = Summary()

    def read(self) -> Iterator[EventBatch]:
        data, declared = self._reader.data, self._reader.declared
        with open_table(self._uri, data.source, SECTION, _header_names(data, declared)) as table:
            self._reader.headers.name_columns(table)
            if table.names:
                yield from self._batches(table, declared)
            self.summary.describe(table)

    def _batches(self, table: Table, declared: ImpressionSettings) -> Iterator[EventBatch]:
        wanted = {label.column: f"impressions.labels.{name}" for name, label in declared.labels.items()}
        wanted |= {declared.weight_column: "impressions.weight_column"} if declared.weight_column else {}
        names = _find(table, wanted) | _find_fields(table, declared)
        stamps = Stamps(table, self._reader.data, self._reader.part_of(self._uri))
        where = Where(table, self._reader.data)
        for batch in table.batches([*names.values(), *stamps.names, *where.inputs]):
            if not (kept := where.marks(batch)).all():
                self.summary.filtered += int((~kept).sum())
                batch = batch.take(np.flatnonzero(kept))
            columns = {column: batch.columns[name] for column, name in names.items()}
            read = (stamps.read(batch), read_outcomes(declared, columns), read_fields(declared, columns))
            good, rejects = table.sort_out(batch, [check for _, checked in read for check in checked])
            fields = {name: values for own, _ in read for name, values in own.items()}
            rows = pa.record_batch(dict(sorted(fields.items()))).filter(good)
            self.summary.add_events(rows, self._reader.timed)
            self.summary.add_rejects(rejects)
            yield EventBatch(rows, rejects, batch.share_read)


def read_candidates(
    uri: str, data: DataSettings, declared: ImpressionSettings, excluded: UserSet
) -> Iterator[EventBatch]:
    """Rows to score, each with its `file` and `line`. They need no label and no time."""
    with _open_unlabelled(uri, data, declared) as table:
        names = _find_fields(table, declared) if table.names else {}
        for batch in table.batches(list(names.values())) if names else ():
            fields, checked = read_fields(declared, {own: batch.columns[name] for own, name in names.items()})
            good, rejects = table.sort_out(batch, checked)
            rows = pa.record_batch({"file": pa.repeat(uri, len(good)), "line": batch.lines, **fields})
            good &= ~user_columns(declared).rows_of(excluded, rows)
            yield EventBatch(rows.filter(good), excluded.redact_rejects(rejects), batch.share_read)


@contextmanager
def _open_unlabelled(uri: str, data: DataSettings, declared: ImpressionSettings) -> Iterator[Table]:
    """A file without a header may lack the labels' columns, as Criteo's test file does."""
    source, known = data.source, _header_names(data, declared)
    with ExitStack() as stack:
        if source.names:
            unnamed = source.model_copy(update={"names": None})
            table = stack.enter_context(open_table(uri, unnamed, SECTION, known))
            labels = {label.column for label in declared.labels.values()}
            others = tuple(name for name in source.names if name not in labels)
            source = (
                source.model_copy(update={"names": others}) if len(table.own_names) == len(others) else source
            )
        yield stack.enter_context(open_table(uri, source, SECTION, known))


def _header_names(data: DataSettings, declared: ImpressionSettings) -> Callable[[str], bool]:
    columns = {*declared.feature_columns, *(label.column for label in declared.labels.values())}
    names, of_events = {plain(name) for name in columns if not name.isdigit()}, event_names(data.source)
    return lambda word: not data.source.names and (plain(word) in names or of_events(word))


def _find_fields(table: Table, declared: ImpressionSettings) -> dict[str, str]:
    return _find(
        table, {one.column: one.setting for one in (*id_fields(declared), *feature_fields(declared))}
    )


def _find(table: Table, settings: dict[str, str]) -> dict[str, str]:
    return {column: named_column(table, column, setting) for column, setting in settings.items()}
