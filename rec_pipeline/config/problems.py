"""What is wrong with a setting, in the terms of the project file."""

import difflib
from typing import Any

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from rec_pipeline.config.merging import variants_of
from rec_pipeline.config.project import Project


def describe_problem(problem: ErrorDetails, given: Any) -> str:
    """One line that starts with the setting's name, without the tags that pydantic puts in for unions."""
    names: list[str] = []
    owners: list[type[BaseModel]] = [Project]
    siblings: list[str] = []
    for part in problem["loc"]:
        if isinstance(given, list) and isinstance(part, int) and part < len(given):
            given = given[part]
        elif isinstance(given, dict) and (part in given or any(part in one.model_fields for one in owners)):
            siblings = [name for owner in owners for name in owner.model_fields]
            given, owners = given.get(part), variants_of(owners, part) if part in siblings else owners
        else:
            continue
        names.append(str(part))
    name = ".".join(names)
    if problem["type"] == "extra_forbidden":
        if names[-1] in siblings:
            return f"{name} does not apply to this kind of {'.'.join(names[:-1])}."
        close = difflib.get_close_matches(names[-1], siblings, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Known here: {', '.join(dict.fromkeys(siblings))}."
        return f"{name} is not a setting. {hint}"
    if problem["type"] == "union_tag_invalid":
        return f"{name}.kind: should be one of {problem['ctx']['expected_tags']}, not {given['kind']!r}."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] in ("value_error", "missing"):
        return f"{message}." if name in message else f"{name}: {message}."
    return f"{name}: {message}, not {problem['input']!r}."
