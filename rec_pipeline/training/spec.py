"""Everything needed to build a model. It is stored in a checkpoint's settings, and needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel


class ModelSpec(BaseModel, ABC):
    model: Any
    """The project's `model` section."""

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Reads the spec from the settings of a checkpoint or a bundle."""
        return cls.model_validate(settings)

    @property
    def settings(self) -> dict[str, Any]:
        return {name: part for name, part in self.model_dump(mode="json").items() if part}

    @property
    @abstractmethod
    def shape(self) -> dict[str, Any]:
        """The settings that must equal the parent's for a warm start."""
