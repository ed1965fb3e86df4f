"""Writes the store of the present format: `python -m tests.stores.write`. Never rewrite a released one.

The synthetic shop is read from the emulator, so that the store names no folder of this machine.
"""

import os
import tempfile
from pathlib import Path

from rec_pipeline.data.synthetic_shop import write_shop
from rec_pipeline.storage.artifact import FORMAT
from tests.command import command, sets
from tests.gcs import fake_gcs
from tests.lab import TINY
from tests.nights import DATES, NIGHTLY

if __name__ == "__main__":
    store = Path(__file__).with_name(f"format-{FORMAT}")
    store.mkdir()
    with fake_gcs() as emulator, tempfile.TemporaryDirectory() as home:
        os.environ["DAGSTER_HOME"] = home
        events, items = write_shop(emulator.new_bucket(), users=300, items=60)
        places = ["--events", events, "--items", items, "--store", store]
        for day in DATES[:2]:
            command("run", "--as-of", day, *places, *sets(*TINY, *NIGHTLY, "recommend.k=3"))
