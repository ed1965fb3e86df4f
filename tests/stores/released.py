"""Copies of the released stores, and the logs that their retrievers were made from."""

from pathlib import Path
from types import SimpleNamespace

import pandas as pd

from rec_pipeline.storage.artifact import FORMAT
from rec_pipeline.storage.store import Store
from tests.nights import BLENDED
from tests.stores import write

FORMATS = range(1, FORMAT + 1)


def released_folder(format, name):
    return Path(__file__).with_name(f"format-{format}") / name


def released_store(format, name, target):
    write.copy_folder(released_folder(format, name), target)
    return Store(str(target))


def retrievers_shop(lab, format):
    """Its `log`, with a `day` for each event, and the `settings` that its nights add to `NIGHTLY`."""
    events, items = (lab.events, lab.items) if format == 1 else write.lively_shop(str(lab.new_folder()))
    log = pd.concat(map(pd.read_csv, sorted(Path(events).iterdir())), ignore_index=True)
    log["day"] = pd.to_datetime(log["timestamp"], unit="s").dt.date
    own = ("recommend.sources=null",) if format == 1 else BLENDED
    return SimpleNamespace(
        log=log, settings=(f"data.events={events}", f"data.items={items}", write.SHORT_LISTS, *own)
    )
