"""The commented project file that `rec-pipeline init` writes."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from rec_pipeline.cli.inspection import Inspection, inspect_source
from rec_pipeline.config.base import Settings
from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.project import Project
from rec_pipeline.config.split import LeaveOneOutSplit, TimeSplit

_WIDTH = 100
_FEWEST_DAYS_TO_SPLIT = 3
_FIXED_COLUMNS = ("user_column", "item_column", "timestamp_column", "clock_column")
_INTRODUCTION = """\
## A rec-pipeline project. A commented setting shows its default, or what was detected in the files;
## remove its # to fix or change it. `--set key=value` overrides any setting for one command.
"""
_OFFERED = {
    "data": ("items", "event_types", "min_rating", "lookback_days", "drop_duplicates", "exclude_users"),
    "data.source": ("timezone",),
    "model": ("width", "blocks", "length"),
    "train": ("epochs", "batch_size", "seed"),
    "evaluation": ("cutoffs",),
    "recommend": ("k", "filter_seen"),
    "compute": ("ranks", "tables"),
}
"""The settings that a new user is most likely to want."""


def project_file(data: DataSettings, store: str, inspection: Inspection | None = None) -> str:
    """Reads the events, unless their `inspection` is given. Paths are written as they are given."""
    inspection = inspection or inspect_source(data)
    summary, catalogue = inspection.summary, inspection.catalogue
    agreed = {key: values[0] for key, values in summary.detected.items() if len(values) == 1}
    # Tomorrow's file may have a second candidate for a column, or no day above 12. All else may vary.
    fixed = {key: value for key, value in agreed.items() if key in _FIXED_COLUMNS}
    if agreed.get("timestamp_format") in ("day_first", "month_first"):
        fixed["timestamp_format"] = agreed["timestamp_format"]
    fixed_data = {"first_date": inspection.first_day} if inspection.first_day else {}
    split = TimeSplit() if len(summary.hashes.days) >= _FEWEST_DAYS_TO_SPLIT else LeaveOneOutSplit()
    project = Project(store=store, data=data, split=split)

    lines = [_INTRODUCTION, *_comment(_findings(inspection)), "", *_setting(project, "store", store, True)]
    body = _body(data, "data", fixed_data)
    body += _section("source", _body(data.source, "data.source", fixed, agreed))
    if catalogue:
        columns = {key: value for key, value in catalogue.detected.items() if key.endswith("_column")}
        body += _section("catalogue", _body(data.catalogue, "data.catalogue", columns, catalogue.detected))
    if checks := _body(data.checks, "data.checks", {}):
        body += _section("checks", checks)
    lines += _section("data", body)
    lines += _section("split", _body(split, "split", {"kind": split.kind}))
    for name in ("model", "train", "evaluation", "recommend", "compute"):
        lines += _section(name, _body(getattr(project, name), name, {}))
    return "\n".join(lines) + "\n"


def _findings(inspection: Inspection) -> str:
    summary = inspection.summary
    days = f"from {summary.first:%Y-%m-%d} to {summary.last:%Y-%m-%d}" if summary.first else "without times"
    return (
        f"Found {summary.events:,} events of {inspection.users:,} users and {inspection.items:,} items, "
        f"{days}; {summary.rejected:,} rows were rejected."
    )


def _section(name: str, body: list[str]) -> list[str]:
    return ["", f"{name}:", *(f"  {line}".rstrip() for line in body)]


def _body(
    settings: Settings, path: str, fixed: Mapping[str, Any], detected: Mapping[str, Any] | None = None
) -> list[str]:
    """In force is what the user set and what is `fixed`. What is only detected or offered is a comment."""
    lines: list[str] = []
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, Settings):
            continue
        if value != field.default:
            lines += _setting(settings, name, value, True)
        elif name in fixed:
            lines += _setting(settings, name, fixed[name], True)
        elif detected and name in detected:
            lines += _setting(settings, name, detected[name], False)
        elif name in _OFFERED.get(path, ()):
            lines += _setting(settings, name, value, False)
    return lines


def _setting(settings: Settings, name: str, value: object, in_force: bool) -> Iterator[str]:
    yield from _comment(type(settings).model_fields[name].description or "")
    yield f"{'' if in_force else '# '}{name}: {_spell(to_jsonable_python(value))}"


def _comment(text: str) -> Iterable[str]:
    return (f"## {line}" for line in textwrap.wrap(text, _WIDTH))


def _spell(value: object) -> str:
    """JSON is YAML; a plain word or path needs no quotes."""
    is_word = isinstance(value, str) and re.fullmatch(r"(?:\.*/|[A-Za-z_])[\w/.=-]*(://[\w/.=*-]+)?", value)
    if is_word and str(value).lower() not in ("null", "true", "false", "yes", "no", "on", "off"):
        return str(value)
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
