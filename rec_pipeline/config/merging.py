"""Laying settings over each other: a preset's, a file's and the overrides."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import BaseModel

from rec_pipeline.config.impressions import BY_NAME, as_named
from rec_pipeline.config.project import Project

Layer = dict[str, Any]


def merge_layers(layers: Sequence[Layer]) -> Layer:
    merged: Layer = {}
    for layer in layers:
        merged = _merge(merged, layer, [Project])
    return merged


def variants_of(owners: Sequence[type[BaseModel]], key: object) -> list[type[BaseModel]]:
    """The settings classes that `key` may hold in any of `owners`."""

    def classes(annotation: Any) -> Iterator[type[BaseModel]]:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            yield annotation
        for argument in get_args(annotation):
            yield from classes(argument)

    fields = [owner.model_fields[str(key)] for owner in owners if key in owner.model_fields]
    return [found for field in fields for found in classes(field.annotation)]


def _kinds(variant: type[BaseModel]) -> tuple[str, ...]:
    return get_args(variant.model_fields["kind"].annotation) if "kind" in variant.model_fields else ()


def _merge(lower: Layer, upper: Layer, variants: Sequence[type[BaseModel]]) -> Layer:
    """A new `kind` drops the lower layer's keys that only another kind has. The first kind is the default."""
    if len(variants) > 1 and _kinds(variants[0]):
        kind = upper.get("kind", lower.get("kind", _kinds(variants[0])[0]))
        chosen = [variant for variant in variants if kind in _kinds(variant)]
        if chosen and kind != lower.get("kind"):
            foreign = {key for variant in variants for key in variant.model_fields} - set(
                chosen[0].model_fields
            )
            lower = {key: value for key, value in lower.items() if key not in foreign}
        upper = {**upper, "kind": kind}
    merged = dict(lower)
    for key, value in upper.items():
        if isinstance(value, dict):
            below = as_named(merged.get(key)) if key in BY_NAME else merged.get(key)
            value = _merge(below if isinstance(below, dict) else {}, value, variants_of(variants, key))
        merged[key] = value
    return merged
