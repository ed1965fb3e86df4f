import math

import pandas as pd
import pytest
import torch
from fastapi.testclient import TestClient
from torch.nn.functional import layer_norm, silu

from rec_pipeline import InputError, Recommender
from rec_pipeline.config.model import HSTUSettings
from rec_pipeline.data.synthetic_shop import LAST_DAY
from rec_pipeline.serving.api import create_app
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.sources.network.hstu import HSTU
from rec_pipeline.tasks.recommend.sources.network.packing import Packed
from rec_pipeline.tasks.registry import load_champion
from rec_pipeline.testing.encoder import assert_listed_at_ranks
from tests.nights import night

LEAVING_ONE_OUT = ("split.kind=leave_one_out", "recommend.horizon_days=null")


def textbook(encoder, items, times, request, heads):
    """One history, cell by cell."""
    size, width = items.shape
    states, asked = items * width**0.5 + encoder.positions[:size].flip(0), [*times[1:], request]
    for block in encoder.blocks:
        u, v, q, k = silu(block.project(layer_norm(states, [width], eps=1e-6))).chunk(4, dim=1)
        mixed = torch.zeros(size, width)
        for head in torch.arange(width).chunk(heads):
            for i, j in torch.tril_indices(size, size).T.tolist():
                bucket = min(128, math.floor(math.log(max(1, abs(asked[i] - times[j]))) / 0.301))
                score = q[i, head] @ k[j, head] + block.by_distance[i - j] + block.by_time[bucket]
                mixed[i, head] += silu(score) / encoder.length * v[j, head]
        states = states + block.output(u * layer_norm(mixed, [width], eps=1e-6))
    return states


@torch.no_grad()
def test_it_follows_the_formula_with_both_biases_and_the_request_time():
    torch.manual_seed(0)
    encoder, items = HSTU(HSTUSettings(width=8, heads=2, length=9, dropout=0)), torch.randn(6, 8)
    for block in encoder.blocks:
        block.by_time.normal_()
        block.by_distance.normal_()
    times, positions = [0, 0, 3, 700, 10**6, 10**9], torch.arange(6).flip(0)[None]
    states = []
    for request in (10**9 + 5, 10**9 + 86_400):
        states.append(encoder(items, Packed(0 * positions, positions, request - torch.tensor([times]))))
        torch.testing.assert_close(states[-1], textbook(encoder, items, times, request, 2), atol=1e-4, rtol=0)
    assert torch.equal(states[0][:-1], states[1][:-1]) and not torch.allclose(*states, atol=1e-2)


@pytest.fixture(scope="module")
def run(lab):
    settings = ("model.kind=hstu", "evaluation.request_time=target")
    return night(lab, lab.new_store(), LAST_DAY, *settings, *LEAVING_ONE_OUT)


def test_each_figure_says_which_request_time_it_is_for(lab, run):
    facts, ranks = run.evaluation.facts, read_parquet(run.evaluation, "ranks.parquet").to_pandas()
    by_time = {time: own["mrr@50"] for time, own in facts["metrics_by_request_time"].items()}
    assert (
        facts["request_time"] == "target"
        and facts["metrics"]["mrr@50"] == by_time["target"] != by_time["as_of"]
    )
    assert "the target's own time" in run.report.read("report.html").decode().replace("&#39;", "'")
    [warning] = [check for check in run.verdict.facts["checks"] if check["name"] == "request_time"]
    assert not warning["passed"] and not warning["blocking"]

    log, model = lab.log(), Recommender.load(run.bundle.uri)
    at = ranks.set_index("user_id")["target_time"]
    histories = log.drop(log.groupby("user_id").tail(1).index)
    for time, asked, rank in (("target", at, ranks["rank"]), ("as_of", None, ranks["other_time_rank"])):
        assert (1 / rank).where(rank <= 50, 0).mean() == pytest.approx(by_time[time])
        assert_listed_at_ranks(model.recommend(histories, 1000, at=asked), ranks.assign(rank=rank))
    with pytest.raises(InputError, match="no time for the user"):
        model.recommend(log, at={"someone": 0})


def test_the_server_takes_the_times_of_the_events_and_of_the_request(run):
    client = TestClient(create_app(load_champion(run.project), run.project.serve))
    events = pd.DataFrame({"user_id": "a", "item_id": ["sku-0000", "sku-0001"], "timestamp": [1.7e9, 1.71e9]})
    request = {"history": events["item_id"].tolist(), "timestamps": events["timestamp"].tolist()}
    scores = []
    for at in (None, 1.71e9 + 3600):
        scores.append(
            [
                one["score"]
                for one in client.post("/recommendations", json=request | {"at": at}).json()["items"]
            ]
        )
        expected = Recommender.load(run.bundle.uri).recommend(events, at=at)["score"]
        assert scores[-1] == pytest.approx(expected.tolist(), abs=1e-4)
    assert scores[0] != scores[1]
    path = "/users/shopper-0007/recommendations"
    assert client.get(path).json() != client.get(path, params={"at": 1.8e9}).json()
    assert client.post("/recommendations", json=request | {"timestamps": [1]}).status_code == 422
