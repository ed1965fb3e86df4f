"""Which bundle is being served: the last entry of `promotions/`, a log that is only ever added to.

An entry is created only if its number is free, so of two writers one wins and the other looks again.
"""

from datetime import UTC, date, datetime

from pydantic import BaseModel, Field

from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, parse_stored
from rec_pipeline.storage.store import Store


class Promotion(BaseModel):
    format: int = FORMAT
    bundle: str
    """A version, as is `verdict`."""
    verdict: str
    last_day: date | None
    """Of the events in the model's dataset; none for a log without times."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


def promotions(store: Store) -> list[Promotion]:
    """Oldest first."""
    return [_read(store, number) for number in _numbers(store)]


def current_champion(store: Store) -> Promotion | None:
    numbers = _numbers(store)
    return _read(store, numbers[-1]) if numbers else None


def promote(store: Store, candidate: Promotion) -> None:
    """Makes the candidate the champion, unless the champion has seen later events."""
    while True:
        number = max(_numbers(store), default=0)
        if number:
            champion = _read(store, number)
            newer = champion.last_day and candidate.last_day and champion.last_day > candidate.last_day
            if newer or champion.bundle == candidate.bundle:
                return
        if files.create(_location(store, number + 1), candidate.model_dump_json(indent=1).encode()):
            return


def _numbers(store: Store) -> list[int]:
    stems = (name.removesuffix(".json") for name in files.list_names(files.join(store.uri, "promotions")))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def _location(store: Store, number: int) -> str:
    return files.join(store.uri, "promotions", f"{number:08d}.json")


def _read(store: Store, number: int) -> Promotion:
    return parse_stored(Promotion, files.read_bytes(_location(store, number)), _location(store, number))
