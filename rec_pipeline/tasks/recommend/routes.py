"""A recommender's HTTP routes."""

from contextlib import suppress
from typing import Annotated, Any, Self

from fastapi import FastAPI, HTTPException, Query
from pydantic import BaseModel, Field, StrictInt, model_validator

from rec_pipeline.config.operations import ServeSettings
from rec_pipeline.config.outputs import ListKind
from rec_pipeline.config.project import Project
from rec_pipeline.data.catalogue_files import list_catalogue
from rec_pipeline.errors import PipelineError
from rec_pipeline.serving.opening import champion_bundle
from rec_pipeline.serving.rankers import served_ranker
from rec_pipeline.serving.reloading import ModelReloader
from rec_pipeline.serving.rules import as_in_current_lists, rules_state
from rec_pipeline.serving.values import FAIL_FAST, Body, Features, Text
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.current import published
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.answers import Events, Found
from rec_pipeline.tasks.recommend.bundle import Limits, Related
from rec_pipeline.tasks.recommend.filters import MOST_FILTERS
from rec_pipeline.tasks.recommend.item_columns import read_item_columns
from rec_pipeline.tasks.recommend.service import Service

_AT = "The request's time in Unix seconds. By default the end of the current lists' date."
_KIND = "All items, only those that the user has had, or only others."
_FILTER = "`COLUMN:VALUE` or `COLUMN:LOW..HIGH`, on a column of the catalogue."
_EXCLUDE = "Ids of items to leave out."
_UNKNOWN: dict[int | str, dict[str, Any]] = {404: {"description": "The model does not know the item."}}

UnixTime = Annotated[float, Field(ge=-1e11, le=1e11, allow_inf_nan=False)]
Ids = Annotated[list[Text | StrictInt], FAIL_FAST]
Filters = Annotated[tuple[str, ...], Query(alias="filter", max_length=MOST_FILTERS, description=_FILTER)]
Excluded = Annotated[tuple[str, ...], Query(description=_EXCLUDE)]


class Reason(BaseModel):
    source: str = Field(description="What proposed the item, such as `buy_again` or `trending`.")
    item_id: str | None = Field(description="The user's item that led to it, if one did.")
    title: str | None


class Item(BaseModel):
    item_id: str
    rank: int = Field(description="From 1.")
    score: float = Field(description="The policy's; in a list that is not personalized, the recent users.")
    title: str | None
    reason: Reason


class Recommendations(BaseModel):
    version: str = Field(description="Of the bundle that answered.")
    personalized: bool = Field(description="False if the items are only the trending ones.")
    holdout: bool = Field(description="True if the user is in `recommend.holdout`, and so gets those.")
    items: list[Item]


class _Posted(Body):
    recent: Ids = Field(
        default=[], description="Item ids, oldest first, to add to the user's stored history."
    )
    filter: list[Text] = Field(default=[], fail_fast=True, max_length=MOST_FILTERS, description=_FILTER)
    exclude: Ids = Field(default=[], description=_EXCLUDE)
    context: Features = Field(default={}, description="A ranker's other columns, such as the device.")

    @property
    def limits(self) -> Limits:
        return Limits(tuple(self.filter), _texts(self.exclude))


def load(store: Store, bundle: Artifact, project: Project) -> Service:
    return Service(store, bundle, project)


def watched(store: Store, project: Project) -> object:
    ranker = served_ranker(as_in_current_lists(store, project), champion_bundle(store))
    catalogue = None
    with suppress(PipelineError):  # Loading reports it, and is repeated once the file can be read.
        catalogue = list_catalogue(project.data).files, read_item_columns(project) is None
    return rules_state(store, project), ranker and ranker.version, published(store).get("version"), catalogue


def add_routes(app: FastAPI, reloader: ModelReloader[Service], settings: ServeSettings) -> None:
    default_k = min(reloader.project.recommend.k, settings.max_k)
    length = Query(ge=1, le=settings.max_k, description="How many items.")

    class History(_Posted):
        history: Ids | None = Field(
            default=None,
            description="Item ids, oldest first, in place of a stored history. Unknown ones are skipped.",
        )
        user_id: Text | None = Field(
            default=None, description="Whose stored history to use, without `history`."
        )
        k: int = Field(default=default_k, ge=1, le=settings.max_k, description="How many items.")
        kind: ListKind = Field(default="for_you", alias="list", description=_KIND)
        timestamps: Annotated[list[UnixTime], FAIL_FAST] | None = Field(
            default=None,
            description="Of each posted event, in Unix seconds. By default all have just happened.",
        )
        at: UnixTime | None = Field(default=None, description=_AT)

        @model_validator(mode="after")
        def _one_history(self) -> Self:
            if self.history is None and self.user_id is None:
                raise ValueError("give a history, or the user_id of a stored one")
            if self.history is not None and self.recent:
                raise ValueError("recent is added to a stored history. Put its items at the end of history")
            if self.timestamps is not None and len(self.timestamps) != len(self.history or self.recent):
                posted = "recent" if self.history is None else "history"
                raise ValueError(f"timestamps and {posted} must be equally long")
            return self

    class Given(_Posted):
        user_id: Text
        items: Ids = Field(max_length=settings.max_k, description="The ids to put in order.")

    @app.get("/users/{user_id:path}/recommendations")
    async def for_user(
        user_id: str,
        k: Annotated[int, length] = default_k,
        at: Annotated[UnixTime | None, Query(description=_AT)] = None,
        kind: Annotated[ListKind, Query(alias="list", description=_KIND)] = "for_you",
        filters: Filters = (),
        exclude: Excluded = (),
    ) -> Recommendations:
        """From the user's history up to the current lists' date. An unknown user gets trending items."""
        service = reloader.service
        return _answer(service, service.for_user(user_id, k, at, kind, Limits(filters, exclude)))

    @app.post("/recommendations")
    async def for_history(body: History) -> Recommendations:
        """From the history in the request, or from a user's stored one and the recent items."""
        service, events = reloader.service, Events(_texts(body.history or body.recent), body.timestamps)
        service.check_context(body.context, body.k)
        wanted = (body.k, body.at, body.kind, body.limits)
        if body.history is None and body.user_id is not None:
            return _answer(service, service.for_user(body.user_id, *wanted, events, body.context))
        return _answer(service, service.for_history(events, *wanted, body.user_id, body.context))

    @app.post("/rerank")
    async def rerank(body: Given) -> Recommendations:
        """The given items in the user's order. Those that the model does not know come last."""
        service, recent = reloader.service, Events(_texts(body.recent))
        service.check_context(body.context, len(body.items))
        return _answer(
            service, service.rerank(body.user_id, _texts(body.items), recent, body.limits, body.context)
        )

    def related(kind: Related, item_id: str, k: int, limits: Limits) -> Recommendations:
        service = reloader.service
        if not (found := service.related(kind, item_id, k, limits)):
            raise HTTPException(404, "The model does not know this item.")
        return _answer(service, found)

    @app.get("/items/{item_id:path}/similar", responses=_UNKNOWN)
    async def similar(
        item_id: str, k: Annotated[int, length] = default_k, filters: Filters = (), exclude: Excluded = ()
    ) -> Recommendations:
        """The items whose vectors score highest with this one's."""
        return related("similar", item_id, k, Limits(filters, exclude))

    @app.get("/items/{item_id:path}/together", responses=_UNKNOWN)
    async def together(
        item_id: str, k: Annotated[int, length] = default_k, filters: Filters = (), exclude: Excluded = ()
    ) -> Recommendations:
        """The items that share baskets or sessions with this one, or else its users."""
        return related("together", item_id, k, Limits(filters, exclude))

    @app.get("/trending")
    async def trending(
        k: Annotated[int, length] = default_k, filters: Filters = (), exclude: Excluded = ()
    ) -> Recommendations:
        """The items that the most users have had of late."""
        service = reloader.service
        return _answer(service, service.trending(k, Limits(filters, exclude)))


def _texts(ids: list[str | int]) -> list[str]:
    return list(map(str, ids))


def _answer(service: Service, found: Found) -> Recommendations:
    return Recommendations.model_validate({"version": service.artifact.version, **vars(found)})
