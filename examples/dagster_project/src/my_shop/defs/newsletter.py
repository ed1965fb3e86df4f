"""An asset that uses both recommenders' lists."""

import dagster as dg
import pandas as pd

from rec_pipeline_assets import Lists


@dg.asset(ins={shop: dg.AssetIn([shop, "recommendations"]) for shop in ("groceries", "outlet")})
def newsletter(groceries: Lists, outlet: Lists) -> pd.DataFrame:
    """The best three items of each shop, for each of its customers."""
    shops = {"groceries": groceries, "outlet": outlet}
    return pd.concat(lists.read().query("rank <= 3").assign(shop=name) for name, lists in shops.items())
