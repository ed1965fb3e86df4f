"""The commented project file that `rec-pipeline init` writes."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any

from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from rec_pipeline.cli.inspection import Inspection
from rec_pipeline.cli.inspection_view import describe_counts
from rec_pipeline.cli.terminal import printable
from rec_pipeline.config.base import Settings
from rec_pipeline.config.project import Project

_WIDTH = 100
_FIXED = (
    "user_column",
    "item_column",
    "timestamp_column",
    "clock_column",
    "title_column",
    "item_separator",
    "guest_ids",
)
_INTRODUCTION = """\
## A rec-pipeline project. A commented setting shows its default, or what was detected in the files;
## remove its # to fix or change it. `--set key=value` overrides any setting for one command.
"""
_OFFERED = {
    "data": (
        "items",
        "where",
        "event_types",
        "min_rating",
        "keep_returns",
        "lookback_days",
        "drop_duplicates",
        "exclude_users",
    ),
    "data.source": ("timezone",),
    "impressions": ("weight_column", "negative_rate"),
    "edges": ("types",),
    "model": ("width", "blocks", "length"),
    "train": ("epochs", "batch_size", "seed"),
    "evaluation": ("cutoffs",),
    "recommend": ("k", "horizon_days", "filter_seen", "target_events"),
    "compute": ("ranks", "tables"),
    "gate": ("tolerance",),
    "automation": ("cron", "timezone", "watch", "webhook"),
}
"""The settings that a new user is most likely to want."""


def project_file(project: Project, inspection: Inspection, traits: Mapping[str, str]) -> str:
    """The file's text: the log's `traits`, every setting that is not the default, and what was detected."""
    summary = inspection.summary
    detected = {
        f"data.source.{key}": values[0] for key, values in summary.detected.items() if len(values) == 1
    }
    if inspection.catalogue:
        detected |= {f"data.catalogue.{key}": value for key, value in inspection.catalogue.detected.items()}
    # Pin the columns and the date order, which a later file could leave ambiguous. The rest may vary.
    fixed = {
        path: value
        for path, value in detected.items()
        if path.endswith(_FIXED) or value in ("day_first", "month_first")
    }
    fixed |= {"store": project.store, "split.kind": project.split.kind}
    if summary.first_day:
        fixed["data.first_date"] = summary.first_day
    lines = [
        _INTRODUCTION,
        *_comment(describe_counts(inspection)),
        *(line for name, text in traits.items() for line in _comment(f"{name.capitalize()}: {text}")),
        "",
        *_body(project, "", fixed, _offered(project) | detected),
    ]
    return "\n".join(lines) + "\n"


def _offered(project: Project) -> dict[str, Any]:
    """The offered settings that apply to the project's model, with their values."""
    paths = (
        f"{section}.{name}"
        for section, names in _OFFERED.items()
        for name in names
        if hasattr(attrgetter(section)(project), name)
    )
    return {path: attrgetter(path)(project) for path in paths if not path.startswith(project.task.unused)}


def _body(
    settings: Settings, prefix: str, fixed: Mapping[str, Any], detected: Mapping[str, Any]
) -> list[str]:
    """A section's lines. The user's settings and `fixed` are active, and `detected` ones are comments."""
    lines: list[str] = []
    sections: list[str] = []
    for name, field in type(settings).model_fields.items():
        path, value = f"{prefix}{name}", getattr(settings, name)
        if isinstance(value, Settings):
            kind = (
                {f"{path}.kind": getattr(value, "kind", None)}
                if type(value) is not type(field.default)
                else {}
            )
            sections += _section(
                name, _body(value, f"{path}.", {**fixed, **kind}, detected), nested=bool(prefix)
            )
        elif value != field.default:
            lines += _setting(settings, name, value, in_force=True)
        elif path in fixed:
            lines += _setting(settings, name, fixed[path], in_force=True)
        elif path in detected:
            lines += _setting(settings, name, detected[path], in_force=False)
    return lines + sections


def _section(name: str, body: list[str], nested: bool) -> list[str]:
    """A section of only comments is null in YAML, so below the top level its heading is commented out too."""
    if not body:
        return []
    only_comments = all(line.lstrip().startswith("#") for line in body if line)
    return [
        "",
        f"{'# ' if nested and only_comments else ''}{name}:",
        *(f"  {line}".rstrip() for line in body),
    ]


def _setting(settings: Settings, name: str, value: object, in_force: bool) -> Iterator[str]:
    yield from _comment(type(settings).model_fields[name].description or "")
    if isinstance(value, dict) and value and all(isinstance(own, Settings) for own in value.values()):
        yield f"{name}:"
        for key, own in value.items():
            options = own.model_dump(
                mode="json", exclude_defaults=True, exclude={"column"} if own.column == key else None
            )
            yield f"  {_spell(key)}: {_spell(options)}"
        return
    value = value.get_secret_value() if isinstance(value, SecretStr) else value
    yield f"{'' if in_force else '# '}{name}: {_spell(to_jsonable_python(value))}"


def _comment(text: str) -> Iterable[str]:
    return (f"## {line}" for line in textwrap.wrap(printable(text), _WIDTH))


def _spell(value: object) -> str:
    """A value as YAML: a plain word or path as it is, and anything else as JSON."""
    is_word = isinstance(value, str) and re.fullmatch(r"(?:\.*/|[A-Za-z_])[\w/.=-]*(://[\w/.=*-]+)?", value)
    if is_word and str(value).lower() not in ("null", "true", "false", "yes", "no", "on", "off"):
        return str(value)
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
