"""The options that say which project a command acts on."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import typer

from rec_pipeline.errors import InputError

if TYPE_CHECKING:
    from rec_pipeline.config.project import Project
    from rec_pipeline.config.tasks import TaskTraits

File = Annotated[
    str | None,
    typer.Option(
        "--config", "-c", metavar="FILE", help="The project file; without --events, ./pipeline.yaml."
    ),
]
Events = Annotated[str | None, typer.Option(metavar="URI", help="The event log: a file, a folder or a glob.")]
Items = Annotated[str | None, typer.Option(metavar="URI", help="The item catalogue, for titles.")]
StoreUri = Annotated[str | None, typer.Option("--store", metavar="URI", help="A folder or a gs:// URI.")]
Preset = Annotated[str | None, typer.Option(metavar="NAME", help="A shipped recipe, such as beauty-sasrec.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Overrides one setting; can be repeated."),
]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="One of the project's named models.")]
AsOf = Annotated[
    str | None, typer.Option(metavar="DATE", help="Use the events up to the end of this UTC day.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


@dataclass(frozen=True)
class Source:
    """Where a command's settings come from, in the terms of Dagster's `project` resource."""

    file: str | None
    preset: str | None
    overrides: tuple[str, ...]
    model: str | None = None

    @classmethod
    def of(
        cls,
        file: File = None,
        events: Events = None,
        items: Items = None,
        store: StoreUri = None,
        preset: Preset = None,
        overrides: Overrides = None,
        model: Model = None,
    ) -> Self:
        from rec_pipeline.config.loading import PROJECT_FILE

        if not file and not events and Path(PROJECT_FILE).is_file():
            file = PROJECT_FILE
        given = {"data.events": events, "data.items": items, "store": store}
        named = [f"{key}={value}" for key, value in given.items() if value is not None]
        return cls(
            str(Path(file).expanduser().absolute()) if file else None,
            preset,
            (*named, *(overrides or ())),
            model,
        )

    @property
    def resource(self) -> dict[str, Any]:
        return {"file": self.file, "preset": self.preset, "overrides": self.overrides}

    def shared(self) -> "Project":
        from rec_pipeline.config.loading import load_project

        return load_project(**self.resource)

    def models(self) -> dict[str, "Project"]:
        """All models by name, ignoring `--model`. If only a store is given, the models that it holds."""
        from rec_pipeline.config.loading import load_models
        from rec_pipeline.storage.store import model_stores

        models = load_models(**self.resource)
        if (alone := models.get("")) and not alone.data.events:
            stores = model_stores(alone.store)
            return {name: alone.model_copy(update={"store": uri}) for name, uri in stores.items()} or models
        return models

    def chosen(self) -> dict[str, "Project"]:
        """The model that `--model` names, or else all models."""
        from rec_pipeline.config.named import require_name

        models = self.models()
        return {self.model: models[require_name(self.model, list(models))]} if self.model else models

    def load(self, task: "TaskTraits | None" = None) -> "Project":
        """The one model to act on: that of `--model`, the only one, or the only one of `task`."""
        chosen = self.chosen()
        fitting = [model for model in chosen.values() if len(chosen) == 1 or model.task is task]
        if len(fitting) != 1:
            raise InputError(f"Name one of the project's models with --model: {', '.join(chosen)}.")
        return fitting[0]

    @contextmanager
    def writing(self, command: str) -> Iterator[None]:
        """Holds a shared lease on the project's stores, for a command that adds to them."""
        from rec_pipeline.cli.terminal import showing_progress
        from rec_pipeline.lifecycle.erasure import writing_to
        from rec_pipeline.tasks.registry import open_pipelines

        with ExitStack() as stack:
            with showing_progress():  # It may have to wait, or to complete an erasure.
                stack.enter_context(writing_to(open_pipelines(self.models()), f"rec-pipeline {command}"))
            yield

    def plus(self, *overrides: str) -> Self:
        return replace(self, overrides=tuple(dict.fromkeys(reversed([*self.overrides, *overrides])))[::-1])

    def anchored(self) -> Self:
        """A copy with absolute paths, which means the same project in any working directory."""
        from rec_pipeline.config.loading import anchor_override

        source = replace(self, overrides=tuple(map(anchor_override, self.overrides)))
        return source if self.file else source.plus(f"store={self.shared().store}")


def with_source(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's first parameter, a `Source`, with the command-line options that build it."""
    shared = signature(Source.of).parameters
    own = list(signature(command).parameters.values())[1:]

    @wraps(command)
    def wrapper(**given: Any) -> None:
        command(Source.of(**{name: given.pop(name) for name in shared}), **given)

    parameters = [one.replace(kind=Parameter.KEYWORD_ONLY) for one in (*own, *shared.values())]
    wrapper.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {one.name: one.annotation for one in parameters}
    return wrapper


def parse_date(text: str | None) -> date | None:
    return None if text is None else read_date(text, "--as-of")


def read_date(text: str, option: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InputError(f"{option} takes a date such as 2024-03-01, not {text!r}.") from None
