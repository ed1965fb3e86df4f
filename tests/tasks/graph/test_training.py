"""Graph models, trained for real on synthetic edges between two types of node."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from safetensors.numpy import load

from rec_pipeline import GraphEmbeddings, InputError
from rec_pipeline.config.loading import load_project
from rec_pipeline.errors import StoppedError
from rec_pipeline.serving.api import create_app
from rec_pipeline.storage.current import current_lists
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import load_champion
from tests.records import (
    GRAPH,
    LAST_DAY,
    PLAIN_SGD,
    Bench,
    assert_planned_as_trained,
    assert_same_weights,
    edges,
)


@pytest.fixture(scope="module")
def bench(lab, tmp_path_factory):
    return Bench(lab, tmp_path_factory.mktemp("edges"), edges(), GRAPH)


@pytest.fixture(scope="module")
def champion(bench):
    return bench.night("train.epochs=8")


@pytest.mark.parametrize(
    ("recipe", "more"),
    [
        ("twhin", []),
        ("transe", []),
        ("distmult", ["model.sampling=in_batch"]),
        ("complex", ["model.sampling=all", "model.loss=bpr"]),
    ],
)
def test_each_recipe_learns(bench, recipe, more):
    model = load_project(preset=recipe).model.model_dump(exclude_defaults=True)
    run = bench.evaluated(*(f"model.{key}={value}" for key, value in model.items()), *more, "train.epochs=8")
    assert run.metrics["hits@10"] > 3 * run.evaluation.facts["baselines"]["popular"]["hits@10"]


def test_ranks_are_filtered_and_among_all_nodes_of_the_type(bench):
    """DistMult without reciprocals, so that NumPy can score it from the exported vectors."""
    run = bench.evaluated("model.operator=diagonal", "model.reciprocal=false", "compute.ranks=2")
    nodes = read_parquet(run.embeddings, "embeddings.parquet").to_pandas()
    vectors = {
        kind: pd.DataFrame(np.stack(own["vector"]), own["node_id"])
        for kind, own in nodes.groupby("node_type")
    }
    relations = dict(
        zip(["buys", "follows"], load(run.checkpoint.read("dense.safetensors"))["source"], strict=True)
    )
    results, reciprocals = read_parquet(run.evaluation, "ranks.parquet").to_pandas(), []
    assert len(results) == (pd.to_datetime(bench.rows["timestamp"], unit="s") >= "2024-01-27").sum()
    for wanted, given in (("source", "destination"), ("destination", "source")):
        true = bench.rows.groupby(["relation", given])[wanted].agg(set)
        for edge in results.to_dict("records"):
            query = vectors[edge[f"{given}_type"]].loc[edge[given]] * relations[edge["relation"]]
            scores = vectors[edge[f"{wanted}_type"]] @ query
            rank = 1 + (scores.drop(true[edge["relation"], edge[given]]) >= scores[edge[wanted]]).sum()
            assert abs(edge[f"{wanted}_rank"] - rank) <= 1  # Rounding can swap two near-equal scores.
            reciprocals.append(1 / rank)
    assert run.metrics["mrr"] == pytest.approx(np.mean(reciprocals), abs=1e-3)


@pytest.fixture(scope="module")
def on_one_rank(bench):
    return bench.trained(*PLAIN_SGD, "model.deviation=0.5")


@pytest.mark.parametrize(
    "placement",
    [
        ["compute.strategy=ddp", "train.accumulation=2"],
        ["compute.sharding.pinned={user: row_wise, item: table_wise}"],
        ["compute.strategy=deepspeed", "compute.deepspeed.stage=3"],
    ],
    ids=["ddp", "torchrec", "zero3"],
)
def test_two_ranks_learn_what_one_does(bench, on_one_rank, placement):
    run = bench.trained(*PLAIN_SGD, "model.deviation=0.5", "compute.ranks=2", *placement)
    assert_same_weights(run, on_one_rank)
    validated = [own.checkpoint.facts["best"]["metrics"] for own in (run, on_one_rank)]
    assert validated[0] == pytest.approx(validated[1], abs=2e-3)


def test_sharded_training_resumes_bit_for_bit(bench, lab):
    settings, store = ("compute.ranks=2", "train.epochs=2"), Store(str(lab.new_folder()))
    with pytest.raises(StoppedError):
        bench.trained(*settings, store=store, hook=["stop_after", 9])
    resumed, unbroken = (bench.trained(*settings, store=own).checkpoint.facts for own in (store, None))
    assert resumed["resumed_from_step"] == 9 and resumed["weights_sha256"] == unbroken["weights_sha256"]


def test_the_next_night_starts_warm_and_faces_the_champion(bench):
    first = bench.night("train.epochs=8", day=LAST_DAY - timedelta(days=5))
    second = bench.night("train.epochs=8", "gate.tolerance=0.5", store=first.store)
    assert second.checkpoint.facts["lineage"]["parent"] == first.checkpoint.version
    assert {check["name"]: check["passed"] for check in second.verdict.facts["checks"]}["champion"]


def test_neighbours_are_the_same_from_pandas_the_lists_and_the_server(champion):
    graph = GraphEmbeddings.load(champion.bundle.uri)
    vectors = graph.vectors("item")
    units = vectors.div(np.linalg.norm(vectors, axis=1), axis=0)
    expected = (units @ units.loc["007"]).drop("007").nlargest(10).index.tolist()
    assert sum(other.endswith("7") for other in expected) >= 8
    assert graph.neighbours(["007"], node_type="item")["neighbour_id"].tolist() == expected
    lists = pd.read_parquet(current_lists(champion.store)).query("node_type == 'item' and node_id == '007'")
    assert lists["neighbour_id"].tolist() == expected

    client = TestClient(create_app(load_champion(champion.project), champion.project.serve))
    answer = client.get("/nodes/007/neighbours?node_type=item").json()
    assert [one["node_id"] for one in answer["neighbours"]] == expected
    assert client.get("/nodes/7/neighbours?node_type=item").status_code == 404
    assert client.get("/nodes/007/neighbours").status_code == 422
    assert client.get("/nodes/007/neighbours?node_type=item&limit=3").status_code == 422
    with pytest.raises(InputError, match="no item '7'"):
        graph.neighbours([7], node_type="item")
    assert "follows" in champion.report.read("report.html").decode()


def test_plan_finds_the_tables_that_were_trained(champion):
    assert_planned_as_trained(champion)


@pytest.mark.parametrize("pinned", ["{}", "{item: row_wise}", "{item: column_wise}"])
def test_a_table_with_too_few_rows_for_three_ranks(lab, tmp_path, pinned):
    rows = edges(1000)
    rows.loc[rows["relation"] == "buys", "destination"] = rows["destination"].astype(int).mod(4).astype(str)
    bench = Bench(lab, tmp_path, rows, (*GRAPH, *PLAIN_SGD, "model.deviation=0.5"))
    run = bench.trained("compute.ranks=3", f"compute.sharding.pinned={pinned}")
    assert (run.dataset.facts["nodes"]["item"], run.checkpoint.facts["tables"]) == (4, "sharded")
    assert_same_weights(run, bench.trained())
