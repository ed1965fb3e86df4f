"""The HTTP interface."""

from datetime import date
from importlib.metadata import version as package_version
from typing import Annotated, Literal, Self

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr, model_validator
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rec_pipeline.config.operations import ServeSettings
from rec_pipeline.serving.following import Follower
from rec_pipeline.serving.service import Found, Service

UnixTime = Annotated[float, Field(ge=-1e11, le=1e11, allow_inf_nan=False)]
_AT = "The request's time in Unix seconds, which only HSTU reads. By default the end of the champion's date."


class Item(BaseModel):
    item_id: str
    rank: int = Field(description="From 1.")
    score: float = Field(description="The model's; in a list that is not personalized, the recent events.")
    title: str | None


class Recommendations(BaseModel):
    version: str = Field(description="Of the bundle that answered.")
    personalized: bool = Field(description="False if no event was known, and the items are the popular ones.")
    items: list[Item]


class Health(BaseModel):
    status: Literal["ok", "outdated"] = Field(
        description="`outdated` if a new champion or list failed to load."
    )
    version: str


class Version(BaseModel):
    version: str = Field(description="Of the bundle.")
    checkpoint: str
    last_day: date | None = Field(description="Of the events behind it.")
    items: int
    search: str
    search_recall: float = Field(description="The share of exact search's top 10 that the search finds.")


def create_app(follower: Follower, settings: ServeSettings) -> FastAPI:
    # The interactive pages would load their scripts from another host, so there is only /openapi.json.
    app = FastAPI(
        title="rec-pipeline", version=package_version("rec-pipeline"), docs_url=None, redoc_url=None
    )
    app.add_middleware(_SizeLimit, limit=settings.max_request_size)
    app.add_exception_handler(RequestValidationError, _refuse)
    default_k, limits = min(10, settings.max_k), Query(ge=1, le=settings.max_k, description="How many items.")

    class History(BaseModel):
        model_config = ConfigDict(extra="forbid")

        history: list[StrictStr | StrictInt] = Field(
            description="Item ids, oldest first. Unknown ones are skipped."
        )
        k: int = Field(default=default_k, ge=1, le=settings.max_k, description="How many items.")
        timestamps: list[UnixTime] | None = Field(
            default=None, description="Of each event, in Unix seconds. By default all have just happened."
        )
        at: UnixTime | None = Field(default=None, description=_AT)

        @model_validator(mode="after")
        def _a_time_for_each_event(self) -> Self:
            if self.timestamps is not None and len(self.timestamps) != len(self.history):
                raise ValueError("timestamps and history must be equally long")
            return self

    # These are async, and so run in turn: in threads they would fight over the GIL and take twice as long.
    @app.get("/users/{user_id:path}/recommendations")
    async def for_user(
        user_id: str,
        k: Annotated[int, limits] = default_k,
        at: Annotated[UnixTime | None, Query(description=_AT)] = None,
    ) -> Recommendations:
        """From the user's history up to the champion's date. An unknown user gets popular items."""
        service = follower.service
        return _answer(service, service.for_user(user_id, k, at))

    @app.post("/recommendations")
    async def for_history(request: History) -> Recommendations:
        """From the history in the request."""
        service = follower.service
        items = list(map(str, request.history))
        return _answer(service, service.for_history(items, request.k, request.timestamps, request.at))

    @app.get("/items/{item_id:path}/similar", responses={404: {"description": "The model does not know it."}})
    async def similar(item_id: str, k: Annotated[int, limits] = default_k) -> Recommendations:
        """The items whose vectors score highest with this one's."""
        service = follower.service
        if not (found := service.similar(item_id, k)):
            raise HTTPException(404, "The model does not know this item.")
        return _answer(service, found)

    @app.get("/health")
    async def health() -> Health:
        return Health(
            status="outdated" if follower.problem else "ok", version=follower.service.artifact.version
        )

    @app.get("/version")
    async def version() -> Version:
        """What is being served."""
        service = follower.service
        return Version(
            version=service.artifact.version,
            checkpoint=service.artifact.manifest.recipe.inputs["checkpoint"],
            last_day=service.artifact.facts["last_day"],
            items=service.artifact.facts["items"],
            search=settings.search.kind,
            search_recall=service.search_recall,
        )

    return app


def _answer(service: Service, found: Found) -> Recommendations:
    return Recommendations.model_validate({"version": service.artifact.version, **vars(found)})


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    """FastAPI's own answer repeats the input, which can be large or, with a NaN, not valid JSON."""
    assert isinstance(error, RequestValidationError)
    problems = [{key: problem[key] for key in ("loc", "msg", "type")} for problem in error.errors()[:10]]
    return JSONResponse({"detail": problems}, 422)


class _SizeLimit:
    """Counts the bytes as they come, since a chunked body declares no length."""

    def __init__(self, app: ASGIApp, limit: int) -> None:
        self._app, self._limit = app, limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > self._limit:
                raise HTTPException(
                    413, f"The body is larger than {self._limit:,} bytes (serve.max_request_size)."
                )
            return message

        await self._app(scope, counted, send)
