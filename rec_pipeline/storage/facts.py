"""The base of the models that type a manifest's `facts`. Each kind of artifact has its own."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rec_pipeline.errors import PipelineError
from rec_pipeline.storage.artifact import Artifact

_Value = TypeVar("_Value")

Omittable = Annotated[_Value | None, Field(exclude_if=lambda value: value is None)]
"""A fact whose key is left out where it is none."""


class Facts(BaseModel):
    """What a step found. The JSON keys are part of the stored format, so a renamed field keeps an alias."""

    model_config = ConfigDict(extra="forbid", validate_by_name=True, serialize_by_alias=True)

    @classmethod
    def of(cls, artifact: Artifact) -> Self:
        """Ignores the keys that a task's subclass, or a later release, has added."""
        try:
            return cls.model_validate(artifact.facts, extra="ignore")
        except ValidationError as error:
            raise PipelineError(f"The manifest of {artifact.uri} is damaged: {error}") from None

    def as_json(self, *fields: str) -> dict[str, Any]:
        """These fields, or else all, under their stored keys."""
        return self.model_dump(mode="json", include=set(fields) or None)
