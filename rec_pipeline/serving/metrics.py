"""A server's figures for Prometheus. With several workers, any of them reports the totals of all."""

import os
from time import perf_counter
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rec_pipeline.data.sequences import as_of_time
from rec_pipeline.serving.facts import BundleFacts
from rec_pipeline.serving.reloading import ModelReloader
from rec_pipeline.serving.shared_arrays import FOLDER_VARIABLE

_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self, reloader: ModelReloader[Any]) -> None:
        self._reloader, self._registry = reloader, CollectorRegistry()
        own: dict[str, Any] = {"namespace": "rec_pipeline", "registry": self._registry}
        self._requests = Counter("requests", "Requests that were answered.", ["route", "status"], **own)
        self._seconds = Histogram(
            "request_seconds", "A request's time within its worker.", ["route"], buckets=_SECONDS, **own
        )
        self._workers = Gauge(
            "workers", "Workers that serve the bundle.", ["bundle"], multiprocess_mode="livesum", **own
        )
        self._outdated = Gauge(
            "outdated",
            "1 if a worker failed to load a new champion or list.",
            multiprocess_mode="livemax",
            **own,
        )
        self._trained = Gauge(
            "champion_timestamp_seconds",
            "The end of the champion's last day of events; 0 for a log without times.",
            multiprocess_mode="livemin",
            **own,
        )
        if folder := os.environ.get(FOLDER_VARIABLE):
            MultiProcessCollector(registry := CollectorRegistry(), folder)
            self._registry = registry
        self._bundle = reloader.service.artifact.version
        self._note_state()
        reloader.after_check = self._note_state

    def as_text(self) -> bytes:
        return generate_latest(self._registry)

    def measuring(self, app: ASGIApp) -> ASGIApp:
        """Middleware. The label is the route's pattern, so no id or stray path makes a series."""

        async def measured(scope: Scope, receive: Receive, send: Send) -> None:
            start, status = perf_counter(), 500

            async def noting_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, noting_status)
            finally:
                if scope["type"] == "http":
                    route = getattr(scope.get("route"), "path_format", "other")
                    self._requests.labels(route, status).inc()
                    self._seconds.labels(route).observe(perf_counter() - start)

        return measured

    def _note_state(self) -> None:
        bundle = self._reloader.service.artifact
        self._workers.labels(bundle.version).set(1)
        if bundle.version != self._bundle:
            self._workers.labels(self._bundle).set(0)
        self._bundle = bundle.version
        self._outdated.set(bool(self._reloader.problem))
        self._trained.set(as_of_time(BundleFacts.of(bundle).last_day) / 10**6)
