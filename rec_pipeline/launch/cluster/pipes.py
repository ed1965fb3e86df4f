"""Dagster Pipes across machines: a rank writes its messages to one file, and Dagster reads another."""

import json
from collections.abc import Mapping
from pathlib import Path

from dagster_pipes import DAGSTER_PIPES_MESSAGES_ENV_VAR as VARIABLE
from dagster_pipes import decode_param, encode_param


def redirected(environment: Mapping[str, str], path: Path) -> dict[str, str]:
    """The environment, with Pipes messages redirected to `path` if there is a Pipes session."""
    return {
        **environment,
        **({VARIABLE: encode_param({"path": str(path)})} if VARIABLE in environment else {}),
    }


class PipesRelay:
    """Adds the nodes' messages to the file that Dagster reads, as if one process had written them all."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._path = Path(decode_param(environment[VARIABLE])["path"]) if VARIABLE in environment else None
        self._closing_messages: list[str] = []

    def add(self, messages: list[str]) -> None:
        for message in messages:
            if json.loads(message)["method"] == "closed":  # Another submission may follow.
                self._closing_messages = [message]
            else:
                self._write([message])

    def close(self) -> None:
        self._write(self._closing_messages)

    def _write(self, messages: list[str]) -> None:
        if self._path:
            with self._path.open("a") as file:
                file.writelines(f"{message}\n" for message in messages)
