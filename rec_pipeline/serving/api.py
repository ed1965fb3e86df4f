"""The HTTP interface."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import date
from importlib.metadata import version as package_version
from typing import Any, Literal

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from rec_pipeline.config.operations import ServeSettings
from rec_pipeline.errors import RequestError
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.serving.metrics import Metrics
from rec_pipeline.serving.reloading import ModelReloader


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


_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body cannot be decoded."},
    413: {"description": "The body is larger than `serve.max_request_size`."},
}


def create_app(reloader: ModelReloader[Any], settings: ServeSettings) -> FastAPI:
    """While the app runs, it follows the champion."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.openapi()  # Every request reads it, and the first should not wait for it.
        with reloader.following():
            yield

    # The interactive pages would load their scripts from another host, so there is only /openapi.json.
    app = FastAPI(
        title="rec-pipeline",
        version=package_version("rec-pipeline"),
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(_only_known_parameters)],
        responses=_REFUSALS,
        lifespan=lifespan,
    )
    figures = Metrics(reloader)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=settings.max_request_size)
    app.add_middleware(figures.measuring)
    app.add_exception_handler(RequestValidationError, _explain)
    app.add_exception_handler(RequestError, _explain)
    # The routes are async, so they run one at a time. Threads would contend for the GIL and be slower.
    reloader.server.add_routes(app, reloader, settings)

    @app.get("/health")
    async def health() -> Health:
        return Health(
            status="outdated" if reloader.problem else "ok", version=reloader.service.artifact.version
        )

    @app.get("/version")
    async def version() -> Version:
        """What is being served."""
        service = reloader.service
        return Version(
            version=service.artifact.version,
            checkpoint=service.artifact.inputs["checkpoint"],
            last_day=BundleFacts.of(service.artifact).last_day,
            items=BundleFacts.of(service.artifact).items,
            search=settings.search.kind,
            search_recall=service.search_recall,
        )

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> PlainTextResponse:
        """For Prometheus, of all workers together."""
        return PlainTextResponse(figures.as_text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


async def _explain(request: Request, error: Exception) -> JSONResponse:
    """A short 422 response. FastAPI's own repeats the input, which can be large or, with a NaN, not JSON."""
    problems: Sequence[Any] = (
        error.errors()[:10]
        if isinstance(error, RequestValidationError)
        else [{"loc": [], "msg": str(error), "type": "value_error"}]
    )
    shown = [
        {
            "loc": [_short(part, 100) for part in own["loc"]],
            "msg": _short(own["msg"], 500),
            "type": own["type"],
        }
        for own in problems
    ]
    return JSONResponse({"detail": shown}, 422)


def _short(part: str | int, length: int) -> str | int:
    return part[:length].encode(errors="replace").decode() if isinstance(part, str) else part


async def _only_known_parameters(request: Request) -> None:
    """Rejects unknown or repeated query parameters and unexpected bodies, which FastAPI would ignore."""
    operation = request.app.openapi()["paths"][request.scope["route"].path_format][request.method.lower()]
    known = {own["name"]: own["schema"] for own in operation.get("parameters", ()) if own["in"] == "query"}
    for name in request.query_params:
        if name not in known:
            raise RequestError(f"The query takes {', '.join(known) or 'no parameter'}, not {name[:100]!r}.")
        if len(request.query_params.getlist(name)) > 1 and known[name].get("type") != "array":
            raise RequestError(f"The query has {name} more than once.")
    if "requestBody" not in operation and await request.body():
        raise RequestError("This route takes no body.")
