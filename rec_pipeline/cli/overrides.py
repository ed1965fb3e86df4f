"""Refuses a `--set` that a command on a finished model would otherwise ignore."""

import json
from typing import Any, Literal

from rec_pipeline.cli.options import Source
from rec_pipeline.config.base import flatten
from rec_pipeline.config.loading import parse_override
from rec_pipeline.config.model import task_of
from rec_pipeline.config.named import MODELS
from rec_pipeline.config.outputs import LIST_SETTINGS
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RANKING, RETRIEVAL
from rec_pipeline.errors import InputError
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import PromotionLog, find_bundle
from rec_pipeline.storage.store import Store

Command = Literal["recommend", "serve", "promote", "rollback"]

_PROJECT = ("store", "data.events", "data.items", "data.source", "data.catalogue", "preset")
"""Settings that only identify the project. They are always accepted."""
_RULES = ("recommend.allow_items", "recommend.block_items", "recommend.rerank", "data.exclude_users")
_SHAPE = tuple(f"recommend.{name}" for name in LIST_SETTINGS if name not in ("lists", "reasons"))
_LISTS = (
    *(
        *_RULES,
        *_SHAPE,
        "recommend.lists",
        "recommend.reasons",
        "recommend.candidates",
        "recommend.node_types",
    ),
    *("compute", "data.checks.max_reject_share", "automation.stale_days"),
)
_READ = {
    "recommend": (*_RULES, *_SHAPE, "compute.threads"),
    "serve": (*_RULES, *_SHAPE, "compute.threads", "serve"),
    "promote": _LISTS,
    "rollback": _LISTS,
}
_READ_FOR_A_BUNDLE = ("evaluation", "tracking", "impressions", "train.refit_epochs", "train.precision")
_ALWAYS = {"compute.device": "cpu", "compute.ranks": 1, "tracking.loggers": [], "train.refit_epochs": 0}
"""The values that apply when a command does not read the setting."""


def load_for(command: Command, source: Source, version: str | None = None) -> Project:
    """Loads the model to act on. Each override must be read by the command, or match the stored model."""
    switches = command in ("promote", "rollback")
    chosen = source.load(None if switches else RETRIEVAL)
    keys = [key for override in source.overrides for key in flatten(parse_override(override))]
    for name, project in source.models().items():
        acted_on, prefix = project.store == chosen.store, f"{MODELS}.{name}."
        rerank = project.recommend.rerank
        follows = switches and rerank and project.store_of(rerank.model) == chosen.store
        for key in keys:
            own = key.removeprefix(prefix)
            if own.startswith(f"{MODELS}.") or _under(own, _PROJECT) or (own == key and not acted_on):
                continue
            if model := _model(project, command if acted_on else "serve", version if acted_on else None):
                _check(command, key, own, project, model, reads=bool(acted_on or follows))
    return chosen


def _check(command: Command, key: str, own: str, project: Project, model: Artifact, reads: bool) -> None:
    task, read = task_of(model.settings), _READ[command] if reads else ()
    if reads and model.kind == "checkpoint":
        read += _READ_FOR_A_BUNDLE
    # A ranker's server scores whomever it is asked about.
    unread = task.unused + (("data.exclude_users",) if task is RANKING and command == "serve" else ())
    if _under(own, read) and not _under(own, unread):
        return
    values = [record[own] for record in _records(Store(project.store), model) if own in record]
    if _under(own, unread) or flatten(project.model_dump(mode="json")).get(own) not in values:
        fact = f", where it is {json.dumps(values[0])}" if values else ""
        raise InputError(
            f"--set {key} would have no effect on `{command}` with the {task.name} model "
            f"{model.version}{fact}. Leave it out, or give it to `run`."
        )


def _model(project: Project, command: Command, version: str | None) -> Artifact | None:
    """The bundle that the command acts on, else its checkpoint. The command itself reports a missing one."""
    store = Store(project.store)
    if version:
        return find_bundle(store, version) or (
            store.find("checkpoint", version) if version.isalnum() else None
        )
    standing = PromotionLog.read(store).standing[: -1 if command == "rollback" else None]
    return store.find("bundle", standing[-1].bundle) if standing else None


def _records(store: Store, model: Artifact) -> list[dict[str, Any]]:
    """The settings that the model was made and judged with, as far as the store has them."""
    inputs = {"checkpoint": model.version} | model.inputs

    def sharing(kind: str, role: str) -> list[dict[str, Any]]:
        return [one.settings for one in store.all(kind) if one.inputs[role] == inputs[role]]

    network = "period" if model.settings.get("period") else "next_item"
    records = [
        model.settings
        | {"recommend": {"filter_seen": model.settings.get("filter_seen"), "network": network}},
        *(
            one.settings
            for kind in ("dataset", "checkpoint", "blend")
            if (one := store.find(kind, inputs.get(kind, "none")))
        ),
        *({"train": own["train"] | {"warm": own["warm"]}} for own in sharing("parent", "dataset")),
        *({"gate": own} for own in sharing("champion", "checkpoint")),
        *({"evaluation": own} for own in sharing("evaluation", "checkpoint")),
    ]
    return [*map(flatten, records), _ALWAYS]


def _under(key: str, sections: tuple[str, ...]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
