"""One piece of feature code serves evaluation, pandas, files, HTTP and ONNX."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from rec_pipeline import InputError, Ranker, Recommender
from rec_pipeline.cli.inference import score_file
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.recommendations import recommend_all
from rec_pipeline.serving.api import create_app
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.registry import load_champion, open_pipeline

FEATURES = ["user", "item", "seen", "dwell", "colour", "price", "taste"]


@pytest.fixture(scope="module")
def ranker(champion):
    return Ranker.load(champion.bundle.uri)


@pytest.fixture(scope="module")
def rows(bench):
    """With gaps, new values and bags of several sizes."""
    rows = bench.rows[FEATURES][:50].copy()
    rows.loc[0, ["colour", "price", "taste", "seen", "dwell"]] = None
    rows.loc[1, ["item", "seen", "dwell", "price"]] = ["new", "i1|i2|unheard of", "1|1|4", 1e30]
    return rows


def test_the_evaluated_weights_score_a_frame_as_the_evaluation_did(bench, champion, lab):
    store = lab.copy(champion.store)
    bundle = make_bundle(
        open_pipeline(champion.project, store, lab.pool), champion.evaluation, champion.checkpoint
    )
    tested = read_parquet(champion.evaluation, "predictions.parquet").to_pandas()
    scores = Ranker.load(bundle.uri).score(bench.rows[-len(tested) :])
    np.testing.assert_allclose(np.sort(scores["p_buy"]), np.sort(tested["p_buy"]), atol=1e-5)
    np.testing.assert_allclose(scores["score"], scores["p_click"] + 5 * scores["p_buy"], rtol=1e-5)


def test_lists_in_a_frame_are_as_good_as_text(ranker, rows):
    split = rows.assign(**{name: rows[name].str.split("|") for name in ("seen", "dwell", "taste")})
    pd.testing.assert_frame_equal(ranker.score(split), ranker.score(rows))


def test_onnx_gives_the_same_scores(champion, ranker, rows):
    session = onnxruntime.InferenceSession(champion.bundle.read("ranker.onnx"))
    probabilities, score = session.run(None, ranker.encode(rows))
    expected = ranker.score(rows)
    np.testing.assert_allclose(probabilities, expected[["p_buy", "p_click"]], atol=1e-5)
    np.testing.assert_allclose(score, expected["score"], atol=1e-4)


def test_files_are_scored_in_their_order_by_the_command_and_on_ranks(champion, ranker, rows, lab, tmp_path):
    rows.to_csv(source := tmp_path / "candidates.csv", index=False)
    assert score_file(champion.project, str(source), str(tmp_path / "scores.parquet"))["rows"] == len(rows)
    store, project = lab.copy(champion.store), champion.project
    project = project.model_copy(
        update={
            "store": store.uri,
            "recommend": project.recommend.model_copy(update={"candidates": str(source)}),
            "compute": project.compute.model_copy(update={"ranks": 2}),
        }
    )
    lists = recommend_all(open_pipeline(project, store, lab.pool), champion.bundle)
    on_ranks = pd.concat(read_parquet(lists, name).to_pandas() for name in sorted(lists.names("part-")))
    for scores in (pd.read_parquet(tmp_path / "scores.parquet"), on_ranks):
        assert scores["item"].tolist() == rows["item"].tolist()
        np.testing.assert_allclose(scores["score"], ranker.score(rows)["score"], atol=1e-5)


def test_the_route(champion, ranker, rows):
    client = TestClient(create_app(load_champion(champion.project), champion.project.serve))
    own = [row.dropna().to_dict() for _, row in rows.drop(columns="user").iterrows()]
    answer = client.post("/score", json={"impressions": own, "shared": {"user": "u3"}}).json()
    expected = ranker.score(rows.assign(user="u3"))
    np.testing.assert_allclose([one["score"] for one in answer["impressions"]], expected["score"], atol=1e-5)
    assert answer["impressions"][2]["probabilities"]["buy"] == pytest.approx(expected["p_buy"][2], abs=1e-5)
    for bad, named in (({"prize": 1}, "prize"), ({"price": "dear"}, "dear"), ({"taste": [1, 2, 3]}, "taste")):
        refusal = client.post("/score", json={"impressions": [bad]})
        assert refusal.status_code == 422 and named in refusal.text


def test_bad_requests_are_named(champion, ranker, rows):
    with pytest.raises(InputError, match="one column price"):
        ranker.score(rows.drop(columns="price"))
    with pytest.raises(InputError, match="ranking"):
        Recommender.load(champion.bundle.uri)
    assert ranker.score(rows[:0]).empty


def test_ids_of_the_wrong_spelling_or_type_are_refused(ranker, rows):
    for bad in ({"item": rows["item"].str.upper()}, {"seen": "I1|I2", "dwell": "1|1"}, {"item": 2.0**60}):
        with pytest.raises(InputError, match=next(iter(bad))):
            ranker.score(rows.assign(**bad))
    as_bytes = rows.assign(item=[item.encode() for item in rows["item"]])
    pd.testing.assert_frame_equal(ranker.score(as_bytes), ranker.score(rows))


def test_the_route_refuses_what_it_would_ignore_or_labour_over(champion):
    client = TestClient(create_app(load_champion(champion.project), champion.project.serve))
    assert client.post("/score?k=3", json={"impressions": [{}]}).status_code == 422
    for body in (
        {"impressions": [{"seen": [[]] * 50_000}]},
        {"impressions": [{"price": {}}] * 1000},
        {"impressions": [{"x" * 50_000: 1}]},
        {"impressions": [{"item": "i1 "}]},
        {"impressions": [{}], "context": {}},
        {"impressions": [{}] * 1000, "shared": {"seen": [1] * 5000}},
        {"impressions": [{}] * 1000, "shared": {"seen": "|" * 5000}},
    ):
        refusal = client.post("/score", json=body)
        assert refusal.status_code == 422 and len(refusal.text) < 2000 and len(refusal.json()["detail"]) < 10
