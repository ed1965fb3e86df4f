"""The second recommender, defined in Python. `groceries/defs.yaml` does the same as a component."""

import dagster as dg

from my_shop.definitions import ROOT
from rec_pipeline_assets import build_definitions


@dg.definitions
def defs() -> dg.Definitions:
    return build_definitions(ROOT / "outlet.yaml", key_prefix="outlet", upstream=["warehouse/orders"])
