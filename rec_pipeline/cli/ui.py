"""`ui`: Dagster's web server and daemon, for one project."""

import socket

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.running import dagster_commands, demo_source
from rec_pipeline.cli.terminal import err
from rec_pipeline.errors import InputError
from rec_pipeline.storage.store import Store


def open_ui(source: Source, port: int) -> None:
    """Starts Dagster's UI. Given only a store, it takes the settings of that store's last run."""
    project = source.shared()
    if not project.data.events and not project.models:
        if last := dagster_commands().last_source(Store(project.store).uri):
            source = Source(
                last.get("file"), source.preset or last.get("preset"), tuple(last["overrides"])
            ).plus(*source.overrides)
        elif source == Source(None, None, ()):
            source = demo_source(None, None)
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"Cannot listen on --port {port}: {error.strerror}.") from None
    source = source.anchored()
    store = Store(source.shared().store)
    err.print(
        f"Starting Dagster at http://127.0.0.1:{port} for the store {store.uri}. Ctrl-C ends it.",
        soft_wrap=True,
    )
    dagster_commands().serve_ui(store.uri, port, **source.resource)
