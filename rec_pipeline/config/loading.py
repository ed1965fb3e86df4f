"""From a preset, a project file and overrides to one checked `Project`."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from importlib import resources
from operator import getitem
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from rec_pipeline.config.merging import Layer, merge_layers
from rec_pipeline.config.model import PluginSettings, task_of
from rec_pipeline.config.named import MODELS, check_links, layers_of, names_in
from rec_pipeline.config.outputs import ALL_SOURCES, SOURCE_NAMES
from rec_pipeline.config.plugins import find_plugin
from rec_pipeline.config.problems import describe_problem
from rec_pipeline.config.project import Project
from rec_pipeline.errors import InputError

PROJECT_FILE = "pipeline.yaml"

_PRESETS = resources.files("rec_pipeline.config") / "presets"
_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:/")
PATH_SETTINGS = (
    "store",
    "data.events",
    "data.items",
    "data.exclude_users",
    "recommend.allow_items",
    "recommend.block_items",
    "recommend.candidates",
)
_FOLDERS_OR_HUB_IDS = ("features.encoder", "model.item_tower.backbone", "model.user_tower.backbone")


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _PRESETS.iterdir())


def load_project(
    file: str | None = None,
    preset: str | None = None,
    overrides: Sequence[str] = (),
    model: str | None = None,
) -> Project:
    """Overrides (`key=value`) win over the file, and the file over the preset.

    Relative paths in the file start at its folder, and all others at the working directory.
    Of a project with named models, this gives the shared settings unless `model` names one.
    """
    layers = [{"store": Project().store}]
    if preset:
        layers.append(_read_preset(preset))
    if file:
        layers.append(_read_file(Path(file).expanduser()))
    layers.extend(map(parse_override, overrides))
    if not model:
        project = _checked(layers if names_in(layers) else [task_of(merge_layers(layers)).defaults, *layers])
        return _with_other_paths(project, layers)
    task = task_of(merge_layers(layers_of(model, layers, _read_preset)))
    try:
        project = _checked([task.defaults, *layers_of(model, layers, _read_preset, task.unused)])
    except InputError as error:
        raise InputError(f"In the model {model}: {error}") from None
    project = project.model_copy(update={"store": f"{project.store.rstrip('/')}/{MODELS}/{model}"})
    return _with_other_paths(project, layers)


def load_models(
    file: str | None = None, preset: str | None = None, overrides: Sequence[str] = ()
) -> dict[str, Project]:
    """Every model by name. A project without `models` has one, whose name is the empty string."""
    shared = load_project(file, preset, overrides)
    models = {name: load_project(file, preset, overrides, name) for name in shared.models} or {"": shared}
    check_links(models)
    return models


def anchor_override(override: str) -> str:
    """The same override, with its relative paths made absolute."""
    layer, key = parse_override(override), override.partition("=")[0].strip()
    _anchor_paths(layer, Path.cwd())
    if layer == parse_override(override):
        return override
    value = reduce(getitem, key.split("."), layer)
    return f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"


def _with_other_paths(project: Project, layers: Sequence[Layer]) -> Project:
    """Sets `data.other_paths` from the raw layers, which also hold the other models' paths."""
    merged = merge_layers(layers)
    _anchor_paths(merged, Path.cwd())
    # Under the `given` split a file's name decides, and the test file can well be the candidates too.
    logs = ("data.events", "recommend.candidates") if project.split.kind == "given" else ("data.events",)
    paths = [str(holder[key]) for setting, holder, key in _paths_in(merged) if setting not in logs]
    return project.model_copy(update={"data": project.data.beside(paths)})


def _checked(layers: Sequence[Layer]) -> Project:
    merged = merge_layers(layers)
    _anchor_paths(merged, Path.cwd())
    try:
        project = Project.model_validate(merged)
    except ValidationError as error:
        problems = dict.fromkeys(describe_problem(problem, merged) for problem in error.errors())
        raise InputError("\n".join(problems)) from None
    _check_plugins(project)
    return project


def _check_plugins(project: Project) -> None:
    """Not a validator, since a rank must be able to read its job before it can report what it lacks."""
    for name in sorted({*(project.recommend.sources or ())} - {ALL_SOURCES, *SOURCE_NAMES}):
        try:
            find_plugin("source", name)
        except InputError as error:
            raise InputError(f"recommend.sources: built in are {SOURCE_NAMES}. {error}") from None
    if isinstance(project.model, PluginSettings):
        find_plugin("encoder", project.model.encoder)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and leaves `007`, `no` and `1:30` as text for the settings' own types."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _construct_exact(loader: _Loader, node: yaml.Node) -> object:
    value = yaml.SafeLoader.yaml_constructors[node.tag](loader, node)
    return value if str(value).lower() == node.value.lower() else node.value


for _tag in ("bool", "int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _construct_exact)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _read_preset(name: str) -> Layer:
    if name not in preset_names():
        raise InputError(f"There is no preset {name!r}. Choose from {', '.join(preset_names())}.")
    return yaml.load((_PRESETS / f"{name}.yaml").read_bytes(), _Loader)


def _read_file(path: Path) -> Layer:
    try:
        with path.open("rb") as file:
            layer = yaml.load(file, _Loader) or {}
    except OSError as error:
        raise InputError(f"Cannot read the project file {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"The project file {path} is not valid YAML: {error}") from None
    if not isinstance(layer, dict):
        raise InputError(f"The project file {path} must hold sections such as `data:` and `model:`.")
    # A section whose lines are all comments is empty, not null.
    layer = {"store": Project().store} | {key: value for key, value in layer.items() if value is not None}
    _anchor_paths(layer, path.absolute().parent)
    return layer


def parse_override(override: str) -> Layer:
    key, equals, text = override.partition("=")
    key = key.strip()
    if not equals or not key:
        raise InputError(f"--set takes key=value, such as train.epochs=10, not {override!r}.")
    value: Any = text
    is_path = re.sub(rf"^{MODELS}\.[^.]+\.", "", key) in PATH_SETTINGS
    if text == "null" or (not is_path and text.startswith(("[", "{", '"', "'"))):
        try:
            value = yaml.load(text, _Loader)
        except (yaml.YAMLError, ValueError) as error:
            if text.startswith(("[", "{")):
                raise InputError(f"The value of {key} is not a valid list or mapping: {error}") from None
    elif not is_path and text.isdecimal() and str(int(text)) == text:
        value = int(text)
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def _paths_in(layer: Layer) -> Iterator[tuple[str, Layer, str]]:
    """Each setting with a path, in named models too: its name, the section that holds it, and its key."""
    for own in layer[MODELS].values() if isinstance(layer.get(MODELS), dict) else ():
        yield from _paths_in(own if isinstance(own, dict) else {})
    for setting in PATH_SETTINGS + _FOLDERS_OR_HUB_IDS:
        *sections, key = setting.split(".")
        holder: Any = layer
        for section in sections:
            holder = holder.get(section) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and isinstance(holder.get(key), str | int) and holder[key] != "":
            yield setting, holder, key


def _anchor_paths(layer: Layer, folder: Path) -> None:
    for setting, holder, key in _paths_in(layer):
        if not _URI.match(value := str(holder[key])):
            path = os.path.normpath(folder / os.path.expanduser(value))  # noqa: PTH111 (never raises)
            if setting in PATH_SETTINGS or os.path.isdir(path):  # noqa: PTH112 (never raises)
                holder[key] = path
