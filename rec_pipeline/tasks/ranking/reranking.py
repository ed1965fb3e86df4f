"""Re-ranking a retriever's candidates: each is turned into an impression, which the ranker scores."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.config.impressions import ImpressionSettings
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.errors import RequestError
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.ranking.fields import key
from rec_pipeline.tasks.ranking.scoring import Scoring, as_column
from rec_pipeline.tasks.ranking.statistics import profiles_name

_ROWS_AT_ONCE = 65_536


class Reranker:
    def __init__(
        self,
        ranker: Artifact,
        candidates: int,
        device: torch.device,
        declared: ImpressionSettings | None = None,
    ) -> None:
        self.version, self.candidates = ranker.version, candidates
        self._scoring = Scoring(ranker, device, declared)
        self._declared = declared = self._scoring.declared
        if not declared.item_column:
            raise RequestError(f"The ranker {ranker.uri} cannot re-rank: it has no impressions.item_column.")
        self._multi = {own.column for own in declared.categorical.values() if own.multi}
        self._profiles = {}
        for side, column in (("user", declared.user_column), ("item", declared.item_column)):
            if column:
                profiles = read_parquet(ranker, profiles_name(side)).combine_chunks()
                self._profiles[side] = (
                    column,
                    Vocabulary(profiles.column(0)),
                    profiles.drop_columns(key("id", column)),
                )

    def check_context(self, context: Mapping[str, object], candidates: int, max_values: int) -> None:
        if unknown := context.keys() - self._declared.feature_columns:
            raise RequestError(f"The ranker has no feature that reads {min(unknown)!r}.")
        self._scoring.refuse_costly(context, "context", candidates, max_values)

    def scores(
        self,
        user_ids: pa.Array,
        histories: Sequences,
        item_ids: pa.Array,
        candidates: np.ndarray,
        context: Mapping[str, object] | None = None,
    ) -> np.ndarray:
        """`[users, k]`, with minus infinity for the candidate -1. Items are numbers among `item_ids`."""
        scores, (users, places) = np.full(candidates.shape, -np.inf, np.float32), np.nonzero(candidates >= 0)
        distinct, items = np.unique(candidates[users, places], return_inverse=True)
        of_users = self._described("user", user_ids) | self._of_requests(histories, item_ids, context or {})
        of_items = self._described("item", item_ids.take(distinct))
        for rows in (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(users), _ROWS_AT_ONCE)):
            fields = {name: values.take(users[rows]) for name, values in of_users.items()}
            fields |= {name: values.take(items[rows]) for name, values in of_items.items()}
            scores[users[rows], places[rows]] = self._scoring.scores(pa.table(fields))["score"]
        return scores

    def _described(self, side: str, ids: pa.Array) -> dict[str, pa.Array]:
        """The fields of these users or items: their ids, and their latest feature values in the log."""
        if side not in self._profiles:
            return {}
        column, vocabulary, profiles = self._profiles[side]
        rows = vocabulary.numbers(ids := ids.cast(pa.string()))
        known = profiles.take(pa.array(rows, mask=rows < 0))
        latest = {name: known[name].combine_chunks() for name in known.column_names}
        return _compact(latest | self._scoring.fields({column: ids}))

    def _of_requests(
        self, histories: Sequences, ids: pa.Array, context: Mapping[str, object]
    ) -> dict[str, pa.Array]:
        declared, histories = self._declared, histories.where(histories.items >= 0)
        columns = {}
        for column, count in declared.history.items():
            latest = histories.last(count if column in self._multi else 1)
            items = ids.take(latest.items).cast(pa.string())
            lasts = pa.array(latest.offsets[1:] - 1, mask=latest.lengths == 0)
            columns[column] = (
                pa.LargeListArray.from_arrays(latest.offsets, items)
                if column in self._multi
                else items.take(lasts)
            )
        for column, value in {**declared.context, **context}.items():
            columns[column] = as_column([value], declared.separator).take(np.zeros(len(histories), np.int64))
        return _compact(self._scoring.fields(columns))


def _compact(fields: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Dictionary-encodes text fields, so that a value is looked up once however many rows repeat it."""
    return {
        name: own.dictionary_encode() if pa.types.is_string(own.type) else own for name, own in fields.items()
    }
