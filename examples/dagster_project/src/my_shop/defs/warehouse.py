"""Stands for the export from a warehouse: it writes each shop's synthetic orders as files."""

from shutil import copytree
from tempfile import TemporaryDirectory

import dagster as dg

from my_shop.definitions import ROOT
from rec_pipeline.data.synthetic_shop import write_shop


@dg.asset(key_prefix="warehouse")
def orders() -> None:
    for seed, shop in enumerate(["groceries", "outlet"]):
        with TemporaryDirectory() as scratch:
            events, _ = write_shop(scratch, users=500, items=80, seed=seed, lively=True)
            copytree(events, ROOT / "data" / shop / "events", dirs_exist_ok=True)
