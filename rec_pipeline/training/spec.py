"""All that it takes to build a model. A checkpoint's settings hold it, and no torch is imported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel


class ModelSpec(BaseModel, ABC):
    model: Any
    """The project's section of that name."""

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From the settings of a checkpoint or a bundle."""
        return cls.model_validate(settings)

    @property
    def settings(self) -> dict[str, Any]:
        return {name: part for name, part in self.model_dump(mode="json").items() if part}

    @property
    @abstractmethod
    def shape(self) -> dict[str, Any]:
        """What a model must share with the one that it starts from."""
