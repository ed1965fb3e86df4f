"""Writes settings.md from the settings classes: `python docs/write_settings.py`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rec_pipeline.config.project import Project

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

Each can stand in `pipeline.yaml` or be given as `--set key=value`. Where a section has a `kind`, the keys
below that line belong to it, and the first kind is the default.
The keys of `model` above its first `kind` apply to several.
`docs/write_settings.py` writes this page from the code.
"""
MEMBER = {tuple: "[]", dict: ".NAME"}


def members(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from members(argument)


def rows(settings: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in settings.model_fields.items():
        parts = list(members(field.annotation))
        if sections := [part for part in parts if isinstance(part, type) and issubclass(part, BaseModel)]:
            inner = f"{prefix}{name}{MEMBER.get(get_origin(field.annotation), '')}."
            yield from dict.fromkeys(row for section in sections for row in rows(section, inner))
            continue
        default = (
            "" if field.is_required() else json.dumps(to_jsonable_python(field.default)).replace('"', "")
        )
        literals = [choice for part in parts if get_origin(part) is Literal for choice in get_args(part)]
        choices = [json.dumps(choice).strip('"') for choice in literals]
        others = [f"`{choice}`" for choice in choices if choice != default]
        values = ", ".join([f"**`{default}`**"] * bool(default) + others)
        values = values.replace("|", "\\|")
        yield f"| `{prefix}{name}` | {values} | {' '.join((field.description or '').split())} |"


def page() -> str:
    sections: dict[str, list[str]] = {}
    for row in rows(Project, ""):
        sections.setdefault(row.split("`")[1].partition(".")[0], []).append(row)
    head = "| Key | **Default**, other choices | Meaning |\n|---|---|---|"
    return "\n".join(
        [INTRODUCTION, *(f"## {name}\n\n{head}\n" + "\n".join(own) + "\n" for name, own in sections.items())]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
