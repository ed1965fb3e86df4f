"""A recommender's HTTP routes."""

from typing import Annotated, Self

from fastapi import FastAPI, HTTPException, Query
from pydantic import BaseModel, Field, StrictInt, model_validator

from rec_pipeline.config.operations import ServeSettings
from rec_pipeline.config.project import Project
from rec_pipeline.serving.opening import champion_bundle
from rec_pipeline.serving.reloading import ModelReloader
from rec_pipeline.serving.rules import as_in_current_lists, rules_state, served_ranker
from rec_pipeline.serving.values import FAIL_FAST, Body, Features, Text
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.current import published
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.service import Found, Service

UnixTime = Annotated[float, Field(ge=-1e11, le=1e11, allow_inf_nan=False)]
_AT = "The request's time in Unix seconds. By default the end of the current lists' date."


class Item(BaseModel):
    item_id: str
    rank: int = Field(description="From 1.")
    score: float = Field(description="The policy's; in a list that is not personalized, the recent users.")
    title: str | None


class Recommendations(BaseModel):
    version: str = Field(description="Of the bundle that answered.")
    personalized: bool = Field(description="False if no event was known, and the items are the popular ones.")
    holdout: bool = Field(
        description="True if the user is in `recommend.holdout`, and gets the trending items."
    )
    items: list[Item]


def load(store: Store, bundle: Artifact, project: Project) -> Service:
    return Service(store, bundle, project)


def watched(store: Store, project: Project) -> object:
    ranker = served_ranker(as_in_current_lists(store, project), champion_bundle(store))
    return rules_state(store, project), ranker and ranker.version, published(store).get("version")


def add_routes(app: FastAPI, reloader: ModelReloader[Service], settings: ServeSettings) -> None:
    default_k = min(reloader.project.recommend.k, settings.max_k)
    limits = Query(ge=1, le=settings.max_k, description="How many items.")

    class History(Body):
        history: list[Text | StrictInt] = Field(
            fail_fast=True, description="Item ids, oldest first. Unknown ones are skipped."
        )
        k: int = Field(default=default_k, ge=1, le=settings.max_k, description="How many items.")
        timestamps: Annotated[list[UnixTime], FAIL_FAST] | None = Field(
            default=None, description="Of each event, in Unix seconds. By default all have just happened."
        )
        at: UnixTime | None = Field(default=None, description=_AT)
        user_id: Text | None = Field(default=None, description="For a ranker that orders the candidates.")
        context: Features = Field(default={}, description="That ranker's other columns, such as the device.")

        @model_validator(mode="after")
        def _a_time_for_each_event(self) -> Self:
            if self.timestamps is not None and len(self.timestamps) != len(self.history):
                raise ValueError("timestamps and history must be equally long")
            return self

    @app.get("/users/{user_id:path}/recommendations")
    async def for_user(
        user_id: str,
        k: Annotated[int, limits] = default_k,
        at: Annotated[UnixTime | None, Query(description=_AT)] = None,
    ) -> Recommendations:
        """From the user's history up to the current lists' date. An unknown user gets trending items."""
        service = reloader.service
        return _answer(service, service.for_user(user_id, k, at))

    @app.post("/recommendations")
    async def for_history(request: History) -> Recommendations:
        """From the history in the request."""
        service = reloader.service
        items = list(map(str, request.history))
        return _answer(
            service,
            service.for_history(
                items, request.k, request.timestamps, request.at, request.user_id, request.context
            ),
        )

    @app.get("/items/{item_id:path}/similar", responses={404: {"description": "The model does not know it."}})
    async def similar(item_id: str, k: Annotated[int, limits] = default_k) -> Recommendations:
        """The items whose vectors score highest with this one's."""
        service = reloader.service
        if not (found := service.similar(item_id, k)):
            raise HTTPException(404, "The model does not know this item.")
        return _answer(service, found)


def _answer(service: Service, found: Found) -> Recommendations:
    return Recommendations.model_validate({"version": service.artifact.version, **vars(found)})
