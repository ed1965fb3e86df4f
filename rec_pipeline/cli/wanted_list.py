"""The options of `recommend` that say which list is wanted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import typer

from rec_pipeline.errors import InputError

Kind = Literal["for_you", "buy_again", "new_to_you", "together", "similar", "trending", "rerank"]

KindOption = Annotated[
    Kind,
    typer.Option(
        "--list",
        metavar="KIND",
        help="for_you, buy_again, new_to_you, together, similar, trending or rerank.",
    ),
]
User = Annotated[str | None, typer.Option(metavar="ID", help="The user's id, as in the event log.")]
GivenItems = Annotated[
    list[str] | None,
    typer.Option(
        "--item", metavar="ID", help="The item for together or similar, or each of those to rerank."
    ),
]
Recent = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="An item to add to the user's history. Repeatable.")
]
Filters = Annotated[
    list[str] | None,
    typer.Option(
        "--filter", metavar="COLUMN:VALUE", help="Or COLUMN:LOW..HIGH, in the catalogue. Repeatable."
    ),
]
Exclude = Annotated[list[str] | None, typer.Option(metavar="ID", help="An item to leave out. Repeatable.")]


@dataclass(frozen=True)
class WantedList:
    kind: Kind
    user: str | None
    items: Sequence[str]
    recent: Sequence[str]
    filters: Sequence[str]
    exclude: Sequence[str]

    def __post_init__(self) -> None:
        of_item = self.kind in ("together", "similar")
        personal = not of_item and self.kind != "trending"
        problems = {
            "needs --user": personal and self.user is None,
            "takes no --user or --recent": not personal and (self.user is not None or self.recent),
            "needs one --item": of_item and len(self.items) != 1,
            "needs an --item for each of those to put in order": self.kind == "rerank" and not self.items,
            "takes no --item": not of_item and self.kind != "rerank" and self.items,
        }
        if problem := next(filter(problems.get, problems), None):
            raise InputError(f"The list {self.kind} {problem}.")
