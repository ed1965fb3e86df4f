import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from rec_pipeline import InputError, Recommender
from rec_pipeline.config.operations import FaissSearch
from rec_pipeline.lifecycle.promotion import roll_back
from rec_pipeline.serving.api import create_app
from rec_pipeline.serving.search import build_search, recall
from rec_pipeline.storage.current import current_lists
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.registry import load_champion, open_pipeline
from tests.command import BIN, serving, sets, wait_for

HISTORY = ["sku-0003", "unheard of", "sku-0017", "sku-0001"]


def client_of(lab, store, *overrides):
    project = lab.project(store, *overrides)
    reloader = load_champion(project)
    return TestClient(create_app(reloader, project.serve)), reloader


@pytest.fixture(scope="module")
def client(lab, nights):
    return client_of(lab, nights[0].store, "serve.max_k=100", "serve.max_request_size=2kB")[0]


@pytest.fixture(scope="module")
def vectors(nights):
    table = read_parquet(nights[-1].bundle, "embeddings.parquet").to_pandas()
    return pd.DataFrame(np.stack(table["vector"]), table["item_id"])


def ids(response):
    assert response.status_code == 200, response.text
    return [item["item_id"] for item in response.json()["items"]]


def test_known_users_get_their_nightly_lists(client, nights):
    lists = pd.read_parquet(current_lists(nights[0].store))
    for user, expected in list(lists.groupby("user_id"))[:40]:
        assert ids(client.get(f"/users/{user}/recommendations")) == expected["item_id"].tolist()


def test_a_posted_history_and_an_unknown_user_get_the_recommenders_lists(client, nights):
    events = pd.DataFrame({"user_id": "posted", "item_id": HISTORY})
    expected = Recommender.load(nights[-1].bundle.uri).recommend(events, 7, ["posted", "a/b"])
    answers = [
        client.post("/recommendations", json={"history": HISTORY, "k": 7}),
        client.get("/users/a%2Fb/recommendations?k=7"),
    ]
    rows = pd.DataFrame([item for answer in answers for item in answer.json()["items"]])
    assert rows[["item_id", "rank"]].equals(expected[["item_id", "rank"]]) and rows["title"].notna().all()
    np.testing.assert_allclose(rows["score"], expected["score"], atol=1e-4)
    assert [answer.json()["personalized"] for answer in answers] == [True, False]


def test_similar_items(client, vectors):
    expected = (vectors @ vectors.loc["sku-0003"]).drop("sku-0003").nlargest(5)
    assert ids(client.get("/items/sku-0003/similar?k=5")) == list(expected.index)
    assert client.get("/items/nothing/similar").status_code == 404


def test_onnx_gives_the_served_scores(client, nights, vectors):
    session = onnxruntime.InferenceSession(nights[-1].bundle.read("query_encoder.onnx"))
    histories = [["sku-0003", "sku-0017"], list(vectors.index[:16]), ["sku-0001"]]
    padded = np.stack([np.pad(vectors.loc[items], ((16 - len(items), 0), (0, 0))) for items in histories])
    [queries] = session.run(None, {"history": padded, "lengths": np.array([2, 16, 1])})
    for history, query in zip(histories, queries, strict=True):
        served = client.post("/recommendations", json={"history": history}).json()["items"]
        expected = (vectors @ query).drop(history).nlargest(10)
        assert {item["item_id"]: item["score"] for item in served} == pytest.approx(
            expected.to_dict(), abs=1e-4
        )


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"history": [], "k": 101}', 422),
        (b'{"history": [], "k": NaN}', 422),
        (b'{"history": [1.5]}', 422),
        (b'{"items": []}', 422),
        (b"{", 422),
        (b'{"history": [' + b'"a",' * 600 + b'"a"]}', 413),
    ],
    ids=range(6),
)
def test_bad_requests(client, body, status):
    for content in (body, iter([body])):
        assert (
            client.post(
                "/recommendations", content=content, headers={"content-type": "application/json"}
            ).status_code
            == status
        )


def test_limits_version_and_openapi(client, nights):
    assert [client.get(f"/users/x/recommendations?k={k}").status_code for k in (0, 100, 101)] == [
        422,
        200,
        422,
    ]
    assert client.get("/version").json()["checkpoint"] == nights[-1].checkpoint.version
    assert len(client.get("/openapi.json").json()["paths"]) == 9


@pytest.mark.parametrize("search", [(), ("serve.search.kind=faiss",)])
def test_changed_lists_of_ids_are_followed(lab, client, nights, tmp_path, search):
    paths = ["/users/shopper-0002/recommendations", "/users/new/recommendations", "/items/sku-0003/similar"]
    block, forget = tmp_path / "block.txt", tmp_path / "forget.txt"
    block.touch()
    forget.write_text("shopper-0001\n")
    ruled, reloader = client_of(
        lab, nights[0].store, f"recommend.block_items={block}", f"data.exclude_users={forget}", *search
    )
    blocked = [ids(ruled.get(path))[0] for path in paths]
    block.write_text("\n".join(blocked))
    reloader.refresh()
    for path in paths:
        assert (
            ids(ruled.get(path))
            == [item for item in ids(client.get(f"{path}?k=20")) if item not in blocked][:10]
        )
    assert not ruled.get("/users/shopper-0001/recommendations").json()["personalized"]


def test_faiss_finds_more_the_more_it_probes():
    random = np.random.default_rng(0)
    items, queries = (random.standard_normal((rows, 32), np.float32) for rows in (4000, 50))
    searches = [build_search(items, FaissSearch(kind="faiss", probe_share=share)) for share in (0.2, 0.5, 1)]
    few, more, everything = (recall(search, items, queries) for search in searches)
    assert few < more <= everything == 1
    assert len(searches[0](queries[0], 1000)[0]) == 1000


def test_no_champion(lab):
    with pytest.raises(InputError, match="no promoted model"):
        client_of(lab, lab.new_store())


def test_the_real_server_follows_the_champion_without_a_failed_request(lab, nights, nights_store, tmp_path):
    versions, seen = [run.bundle.version for run in nights], []
    with serving(
        [BIN / "rec-pipeline", "serve", "--store", nights_store.uri, *sets("serve.poll_seconds=0.05")],
        tmp_path,
    ) as url:

        def ask():
            with httpx.Client(timeout=60) as http:
                while seen.count(versions[1]) < 20:
                    seen.append(
                        http.get(f"{url}/users/shopper-0002/recommendations")
                        .raise_for_status()
                        .json()["version"]
                    )

        with ThreadPoolExecutor(2) as pool:
            asking = [pool.submit(ask) for _ in range(2)]
            wait_for(lambda: seen, 60)
            roll_back(open_pipeline(lab.project(nights_store), nights_store, lab.pool))
            [one.result(60) for one in asking]
        assert (seen[0], seen[-1]) == (versions[2], versions[1])

        Path(nights_store.uri, "promotions/00000099.json").write_text("{")
        wait_for(
            lambda: httpx.get(f"{url}/health").json() == {"status": "outdated", "version": versions[1]}, 30
        )
        assert ids(httpx.get(f"{url}/users/shopper-0002/recommendations"))


@pytest.mark.parametrize(
    "path", ["/users/x/recommendations", "/items/sku-0003/similar", "/recommendations", "/health", "/version"]
)
def test_no_part_of_a_request_is_ignored(client, path):
    method, body = ("POST", {"history": []}) if path == "/recommendations" else ("GET", None)
    assert client.request(method, path, json=body).status_code == 200
    refusal = client.request(method, f"{path}?filter_seen=false", json=body)
    assert refusal.status_code == 422 and "filter_seen" in refusal.text
    assert client.request(method, f"{path}?k=1&k=2", json=body).status_code == 422
    assert client.request(method, path, json={"history": [], "limit": 3}).status_code == 422


def test_a_body_full_of_faults_is_refused_at_the_first_and_not_repeated(lab, nights):
    client, many = client_of(lab, nights[0].store)[0], 50_000
    bodies = [
        {"history": [[]] * many},
        {"timestamps": ["x"] * many},
        {"context": {"a": [[]] * many}},
        {"context": {str(number): {} for number in range(many)}},
        dict.fromkeys(map(str, range(many))),
        {"x" * many: 1},
        {"history": ["\ud800"]},
        {"\ud800": 1},
        {"history": ["sku-0001 "]},
    ]
    for body in bodies:
        content = json.dumps({"history": []} | body)
        refusal = client.post(
            "/recommendations", content=content, headers={"content-type": "application/json"}
        )
        assert refusal.status_code == 422 and len(refusal.text) < 2000
        assert len(refusal.json()["detail"]) < 10, "it went on after the first fault"


def test_a_user_who_is_known_only_as_a_float_is_refused(lab, nights, monkeypatch):
    client, reloader = client_of(lab, nights[0].store)
    monkeypatch.setattr(reloader.service._users, "row", {"17.0": 0}.get)
    assert client.get("/users/17.0/recommendations").json()["personalized"]
    assert not client.get("/users/18/recommendations").json()["personalized"]
    refused = client.get("/users/17/recommendations")
    assert refused.status_code == 422 and "known only as '17.0'" in refused.text
