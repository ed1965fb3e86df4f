"""Several named models in one project. Each is a project of its own, with a store below the shared one."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import GRAPH, RANKING
from rec_pipeline.errors import InputError

MODELS = "models"
_ONLY_SHARED = ("store", "automation", MODELS)


def names_in(layers: Sequence[Mapping[str, Any]]) -> list[str]:
    names: dict[str, None] = {}
    for models in (layer.get(MODELS, {}) for layer in layers):
        if not isinstance(models, dict) or not all(isinstance(own, dict) for own in models.values()):
            raise InputError(
                "models must give each name its sections, such as `ranker: {model: {kind: dcn}}`."
            )
        for name, own in models.items():
            if not re.fullmatch("[a-z][a-z0-9_]*", str(name)):
                raise InputError(
                    f"models: the name {name!r} must be of small letters, digits and underscores."
                )
            if shared := [key for key in _ONLY_SHARED if key in own]:
                raise InputError(f"models.{name}.{shared[0]} can be set only for the whole project.")
            names[name] = None
    return list(names)


def require_name(name: str, names: Sequence[str]) -> str:
    if name not in names:
        others = f"Its models are {', '.join(names)}." if any(names) else "It has no section `models`."
        raise InputError(f"The project has no model {name!r}. {others}")
    return name


def layers_of(
    name: str,
    layers: Sequence[dict[str, Any]],
    read_preset: Callable[[str], dict[str, Any]],
    unused: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """One model's layers. Each layer gives its shared settings less `unused`, the preset, and its own."""
    require_name(name, names_in(layers))
    result = []
    for shared in deepcopy(layers):
        own = shared.pop(MODELS, {}).get(name, {})
        for section, _, key in (setting.rpartition(".") for setting in unused):
            if isinstance(holder := shared.get(section) if section else shared, dict):
                holder.pop(key, None)
        result += [shared, read_preset(own.pop("preset")) if "preset" in own else {}, own]
    return result


def check_links(models: Mapping[str, Project]) -> None:
    for name, project in models.items():
        rerank = project.recommend.rerank
        links = [(graph, GRAPH, "takes vectors from") for graph in sorted(project.graphs)]
        for other, task, verb in links + ([(rerank.model, RANKING, "is re-ranked by")] if rerank else []):
            if other not in models or models[other].task is not task:
                raise InputError(
                    f"The model {name} {verb} {other!r}, which must be a {task.name} model "
                    "in the section `models`."
                )
        if rerank and not models[rerank.model].impressions.item_column:
            raise InputError(f"To re-rank, the model {rerank.model} needs impressions.item_column.")


def with_needed(models: Mapping[str, Project], name: str) -> dict[str, Project]:
    """The named model, with the ranker and the graphs that it depends on."""
    needed = {require_name(name, list(models))}
    if rerank := models[name].recommend.rerank:
        needed.add(rerank.model)
    needed |= {graph for one in needed for graph in models[one].graphs}
    return {one: project for one, project in models.items() if one in needed}
