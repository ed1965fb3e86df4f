"""Serving a ranker."""

from typing import Annotated

import numpy as np
import pyarrow as pa
import torch
from fastapi import FastAPI
from pydantic import BaseModel, Field

from rec_pipeline.config.operations import ServeSettings
from rec_pipeline.config.project import Project
from rec_pipeline.errors import RequestError
from rec_pipeline.serving.reloading import ModelReloader
from rec_pipeline.serving.values import FAIL_FAST, Body, Features
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.ranking.fields import id_fields
from rec_pipeline.tasks.ranking.scoring import Scoring, as_column


class Scored(BaseModel):
    score: float = Field(description="The weighted sum of the probabilities.")
    probabilities: dict[str, float] = Field(description="By label, calibrated.")


class Scores(BaseModel):
    version: str = Field(description="Of the bundle that answered.")
    impressions: list[Scored] = Field(description="In the order of the request.")


def load(store: Store, bundle: Artifact, project: Project) -> Scoring:
    scoring = Scoring(bundle, torch.device("cpu"))
    scoring.checked(pa.table({}))  # So that the first request does not wait for the index of known ids.
    return scoring


def watched(store: Store, project: Project) -> None:
    """Only a new champion changes the answers."""


def add_routes(app: FastAPI, reloader: ModelReloader[Scoring], settings: ServeSettings) -> None:
    class Impressions(Body):
        impressions: Annotated[list[Features], Field(min_length=1, max_length=settings.max_k), FAIL_FAST] = (
            Field(description="Each by the log's column names. A column that is left out counts as missing.")
        )
        shared: Features = Field(
            default={}, description="Columns that all have in common, such as the user's."
        )

    @app.post("/score")
    async def score(request: Impressions) -> Scores:
        """Each label's probability, and the final score."""
        scoring = reloader.service
        declared, shared = scoring.declared, request.shared
        known = declared.feature_columns | {field.column for field in id_fields(declared)}
        own = set[str]().union(*request.impressions)
        if unknown := (shared.keys() | own) - known:
            raise RequestError(f"The ranker has no feature that reads {min(unknown)!r}.")
        scoring.refuse_costly(shared, "shared", len(request.impressions), settings.max_request_size)
        rows = [shared | row for row in request.impressions]
        once = {name: as_column([shared.get(name)], declared.separator) for name in declared.feature_columns}
        if common := shared.keys() & once.keys() - own:
            scoring.fields({name: once[name] for name in common})  # Fails early, on one row.
        columns = {
            name: as_column([row.get(name) for row in rows], declared.separator)
            if name in own
            else column.take(np.zeros(len(rows), np.int64))
            for name, column in once.items()
        }
        scores = {
            name: own.tolist()
            for name, own in scoring.scores(scoring.checked(pa.table(scoring.fields(columns)))).items()
        }
        scored = [
            Scored(score=total, probabilities={label: scores[f"p_{label}"][row] for label in declared.labels})
            for row, total in enumerate(scores["score"])
        ]
        return Scores(version=scoring.artifact.version, impressions=scored)
