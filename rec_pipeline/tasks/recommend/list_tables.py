"""Lists as tables: a row for each listed item."""

import numpy as np
import pyarrow as pa

from rec_pipeline.tasks.recommend.policy import Lists
from rec_pipeline.tasks.recommend.sources.base import reason_names


def as_table(
    user_ids: pa.Array, found: Lists, item_ids: pa.Array, *, holdout: bool, reasons: bool
) -> pa.Table:
    """`user_id`, `item_id`, `rank` and `score`; if asked for, `holdout`, and `source` and `because_of`."""
    users, places = np.nonzero(found.items >= 0)
    columns = {
        "user_id": user_ids.take(users),
        "item_id": item_ids.take(found.items[users, places]),
        "rank": places + 1,
        "score": found.scores[users, places],
    }
    if holdout:
        columns["holdout"] = found.held_out[users]
    if reasons and found.reasons:
        causes = found.reasons.items[users, places]
        columns["source"] = pa.array(reason_names()).take(found.reasons.sources[users, places])
        columns["because_of"] = item_ids.take(pa.array(causes, mask=causes < 0))
    return pa.table(columns)
