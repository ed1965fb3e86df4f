"""A model that is evaluated with FAISS makes all its lists with it."""

from datetime import timedelta

import numpy as np
import pandas as pd

from rec_pipeline import Recommender
from rec_pipeline.lifecycle.promotion import promote_passed
from rec_pipeline.lifecycle.recommendations import refresh_lists
from rec_pipeline.storage.current import current_lists
from rec_pipeline.tasks.registry import load_champion
from tests.tasks.recommend.grocer import AS_OF, END, TEST_CUTS, Run, by_user, events

SETTINGS = ("recommend.sources=[model]", "train.epochs=1", "gate.baseline_tolerance=1")


def test_the_evaluation_the_files_and_the_server_search_alike(lab):
    log = events()
    log["item_id"] += "-" + (np.arange(len(log)) % 23).astype(str)
    run = Run(lab, log, *SETTINGS, "recommend.search=faiss", "data.items=null")
    promote_passed(run.pipeline, run.verdict, run.bundle)
    refresh_lists(run.pipeline, tonight=run.dataset)
    nightly, service = by_user(pd.read_parquet(current_lists(run.store))), load_champion(run.project).service
    users = list(nightly)[:30]
    assert 0.3 < service.search_recall < 1
    for user in users:
        assert [one["item_id"] for one in service.for_user(user, 10).items] == nightly[user]
    model = Recommender.load(run.bundle.uri)
    found = by_user(model.recommend(log[(log["timestamp"] < END) & log["user_id"].isin(users)]))
    assert found == {user: nightly[user] for user in users}
    tested = run.ranks[run.ranks["cut"] == TEST_CUTS[-1]].dropna(subset="top_items")
    past = log[log["timestamp"] < TEST_CUTS[-1]]
    then = Run(lab, past, *SETTINGS, "data.items=null", day=AS_OF - timedelta(days=7))
    again = by_user(run.applied_to(then).recommend(past))
    assert np.mean([again[one.user_id] == list(one.top_items) for one in tested.itertuples()]) > 0.9
