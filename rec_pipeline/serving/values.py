"""Types for request bodies. Validation stops at the first error, so a bad body is cheap to reject."""

from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    model_validator,
)

FAIL_FAST = Field(fail_fast=True)

Text = Annotated[StrictStr, Field(min_length=0)]
"""Any constraint makes pydantic refuse half a surrogate pair, which JSON can hold and UTF-8 cannot."""
_Value = Text | StrictInt | StrictFloat | StrictBool | None
Features = Annotated[dict[str, _Value | Annotated[list[_Value], FAIL_FAST]], FAIL_FAST]
"""A ranker's columns."""


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, given: Any) -> Any:
        """Rejects a body with many fields in one error. Pydantic would build one for each unknown field."""
        if isinstance(given, dict) and len(given) > 2 * len(cls.model_fields):
            raise ValueError(f"the only fields are {', '.join(cls.model_fields)}")
        return given
