"""A loaded ranker: from columns as users have them to probabilities and the final score."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.impressions import ImpressionSettings
from rec_pipeline.data.reading.table import is_list
from rec_pipeline.data.reading.values import as_text
from rec_pipeline.errors import RequestError
from rec_pipeline.serving.spelling import KnownIds
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.ranking.fields import key, read_fields
from rec_pipeline.tasks.ranking.scorer import Scorer


class Scoring:
    """Scores rows with a ranker. It is immutable, so any number of threads can use it."""

    search_recall = 1.0

    def __init__(
        self, artifact: Artifact, device: torch.device, declared: ImpressionSettings | None = None
    ) -> None:
        """`artifact` is a bundle, or a checkpoint together with the `declared` scoring settings."""
        self.artifact, self.scorer = artifact, Scorer(artifact, device)
        self.declared = declared or self.scorer.spec.impressions
        self._weights = np.array([label.score_weight for label in self.declared.labels.values()], np.float32)

    def fields(self, columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        fields, checked = read_fields(self.declared, columns)
        for values, faults in checked:
            for reason, rows in faults.items():
                raise RequestError(
                    f"Row {rows.argmax()}, {reason} ({values[int(rows.argmax())].as_py()[:100]!r})."
                )
        return fields

    @cached_property
    def known(self) -> list[tuple[str, KnownIds]]:
        """The known ids of each column. Features that share a table share its ids."""
        shared = cache(KnownIds)
        return [(column, shared(vocabulary)) for column, vocabulary in self.scorer.encoder.vocabularies]

    def checked(self, fields: pa.Table) -> pa.Table:
        """Returns the fields unchanged, or raises if they hold mangled ids, such as `7` for `007`."""
        names = set(fields.column_names)
        for column, known in self.known:
            for name in names & {key("category", column), key("categories", column)}:
                values = fields[name].combine_chunks()
                known.refuse_misspelt(
                    (values.flatten() if is_list(values.type) else values).cast("string"), column
                )
        return fields

    def refuse_costly(self, shared: Mapping[str, object], name: str, rows: int, limit: int) -> None:
        """Refuses shared columns that would exceed `limit` values once they are repeated for all rows."""
        values = (one for own in shared.values() for one in (own if isinstance(own, list) else [own]))
        marks = {self.declared.separator, "|", ",", " "}  # Text can hold a list, or a vector.
        count = sum(
            1 + sum(map(one.count, marks)) + len(one) // 16 if isinstance(one, str) else 1 for one in values
        )
        if count * rows > limit:
            raise RequestError(
                f"{name} has {count:,} values for each of {rows:,} rows, and serve.max_request_size "
                f"allows {limit:,} in all."
            )

    def scores(self, fields: pa.Table) -> dict[str, np.ndarray]:
        """`p_LABEL` for each label, and `score`."""
        probabilities = self.scorer.probabilities(fields)
        by_label = zip(self.scorer.labels, np.ascontiguousarray(probabilities.T), strict=True)
        return {f"p_{label}": own for label, own in by_label} | {
            "score": (probabilities * self._weights).sum(1)
        }

    def table(self, fields: pa.Table) -> pa.Table:
        """The scores, after each row's place in its file and its ids."""
        places = {name: fields[name] for name in ("file", "line") if name in fields.column_names}
        return pa.table(places | ids_beside(fields) | self.scores(fields))


def ids_beside(fields: pa.Table) -> dict[str, pa.ChunkedArray]:
    prefix = key("id", "")
    named = (name for name in sorted(fields.column_names) if name.startswith(prefix))
    return {name.removeprefix(prefix): fields[name].cast(pa.string()) for name in named}


def as_column(values: Sequence[object], separator: str) -> pa.Array:
    """Converts Python values of any mix of types to text, or to lists of text."""
    if not any(isinstance(value, list | tuple | np.ndarray) for value in values):
        return pa.array(map(_as_text, values), pa.string())
    lists = [
        value if isinstance(value, list | tuple | np.ndarray) else _split(value, separator)
        for value in values
    ]
    return pa.array([list(map(_as_text, own)) for own in lists], pa.list_(pa.string()))


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return as_text(pa.array([value]))[0].as_py()
    if isinstance(value, dict | set | list | tuple):
        raise RequestError(
            f"A value is text, a number or a flat list of those, and one holds a {type(value).__name__}."
        )
    return None if (text := str(value)) in ("nan", "<NA>") else text


def _split(value: object, separator: str) -> list[str]:
    return text.split(separator) if (text := _as_text(value)) else []
