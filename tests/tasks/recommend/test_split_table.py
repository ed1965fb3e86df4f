import lightgbm
import numpy as np
import pytest

from rec_pipeline.tasks.recommend.split_table import SplitTable


@pytest.mark.parametrize(("leaves", "least_rows"), [(15, 5), (40, 5), (15, 1000)])
def test_the_scores_are_lightgbms(leaves, least_rows):
    """The last case has no split. Some features miss values in training, and all do afterwards."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(1500, 6)).astype(np.float32)
    rows[:, 0] = rows[:, 0].round()
    rows[:, :3][random.random((1500, 3)) < 0.3] = np.nan
    labels = np.nan_to_num(rows, nan=2).sum(1) + 3 * np.isnan(rows[:, 1])
    settings = {"num_leaves": leaves, "min_data_in_leaf": least_rows, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, labels), 20)
    for special in (np.nan, 0, np.inf, -np.inf):
        rows[random.random(rows.shape) < 0.05] = special
    table = SplitTable([booster.model_to_string()], booster.num_feature())
    np.testing.assert_array_equal(
        table.scores(rows.T), booster.predict(rows, num_threads=1).astype(np.float32)
    )
    assert table.scores(rows[:0].T).shape == (0,)
