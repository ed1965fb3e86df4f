"""Scoring impressions from pandas. Neither Dagster nor TorchRec is imported."""

import os

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from rec_pipeline.config.tasks import RANKING
from rec_pipeline.errors import RequestError
from rec_pipeline.serving.frames import as_ids
from rec_pipeline.serving.opening import open_bundle
from rec_pipeline.tasks.ranking.onnx_inputs import onnx_inputs
from rec_pipeline.tasks.ranking.scoring import Scoring, as_column


class Ranker:
    """A promoted ranker, ready to use."""

    def __init__(self, scoring: Scoring) -> None:
        self._scoring = scoring

    @classmethod
    def load(cls, uri: str | os.PathLike[str], device: str = "cpu") -> "Ranker":
        """Reads a bundle, from a folder or from `gs://`, and checks its files against their checksums."""
        return cls(Scoring(open_bundle(uri, RANKING), torch.device(device)))

    @property
    def version(self) -> str:
        return self._scoring.artifact.version

    def score(self, impressions: pd.DataFrame) -> pd.DataFrame:
        """`p_LABEL` for each label and the final `score`, under the frame's own index.

        The frame has every column that a feature reads, with values as in the log. Any value can be missing.
        """
        return pd.DataFrame(self._scoring.scores(self._fields(impressions)), index=impressions.index)

    def encode(self, impressions: pd.DataFrame) -> dict[str, np.ndarray]:
        """The inputs of the bundle's `ranker.onnx`."""
        return onnx_inputs(self._scoring.scorer, self._fields(impressions))

    def _fields(self, frame: pd.DataFrame) -> pa.Table:
        if not isinstance(frame, pd.DataFrame):
            raise RequestError(f"impressions must be a pandas DataFrame, not a {type(frame).__name__}.")
        names, columns = list(map(str, frame.columns)), {}
        declared = self._scoring.declared
        for name in sorted(declared.feature_columns):
            if names.count(name) != 1:
                raise RequestError(f"impressions needs one column {name}, and has: {', '.join(names)}.")
            series = frame.iloc[:, names.index(name)]
            if name in (declared.user_column, declared.item_column):
                as_ids(series.dropna(), name)  # Refuses what can be no id, such as a float that lost digits.
            columns[name] = self._column(series)
        return self._scoring.checked(pa.table(self._scoring.fields(columns)))

    def _column(self, series: pd.Series) -> pa.Array:
        if pd.api.types.is_object_dtype(series):
            return as_column(series.tolist(), self._scoring.declared.separator)
        values = pa.array(series, from_pandas=True)
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
