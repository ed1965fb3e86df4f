"""What all settings have in common."""

from typing import get_origin

from pydantic import BaseModel, ConfigDict, model_validator


class Settings(BaseModel):
    """Frozen, strict about unknown keys, and documented by the sentence under each field."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _one_is_a_list_of_one(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        lists = {name for name, field in cls.model_fields.items() if get_origin(field.annotation) is tuple}
        return given | {name: [given[name]] for name in lists if isinstance(given.get(name), str | int)}
