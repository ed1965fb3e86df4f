import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

from rec_pipeline import InputError, Recommender
from rec_pipeline.config.operations import RetentionSettings
from rec_pipeline.errors import PipelineError
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.item_features import compute_features
from rec_pipeline.lifecycle.retention import collect
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.verification import verify
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.features.texts import keys_of
from rec_pipeline.tasks.registry import open_pipeline
from tests.backbones import write_backbone
from tests.nights import DATES, night

WITH_FEATURES = "model.items.kind=ids_and_features"


@pytest.fixture
def catalogue(lab):
    return pd.read_csv(lab.items)


@pytest.fixture
def compute(lab, backbones, tmp_path):
    store = lab.new_store()

    def run(catalogue, *overrides, launch=lab.pool):
        catalogue.to_csv(tmp_path / "items.csv", index=False)
        own = (WITH_FEATURES, f"features.encoder={backbones.bert}", f"data.items={tmp_path}/items.csv")
        return compute_features(open_pipeline(lab.project(store, *own, *overrides), store, launch))

    return run


def never(job):
    raise AssertionError("ranks were started")


@pytest.mark.parametrize(("pooling", "ranks"), [("mean", 2), ("first", 1)])
def test_each_text_gets_the_vector_that_the_encoder_gives_it_alone(
    compute, catalogue, backbones, pooling, ranks
):
    artifact = compute(catalogue, f"features.pooling={pooling}", f"compute.ranks={ranks}")
    stored = read_parquet(artifact, "texts.parquet").to_pandas().set_index("key")["encoded"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbones.bert)
    network = transformers.AutoModel.from_pretrained(backbones.bert)
    for text in "title: " + catalogue["title"]:
        with torch.no_grad():
            states = network(tokenizer(text, return_tensors="pt")["input_ids"]).last_hidden_state[0]
        expected = states.mean(0) if pooling == "mean" else states[0]
        np.testing.assert_allclose(stored[keys_of([text])[0].as_py()], expected, atol=1e-4)


def test_only_what_has_changed_is_encoded(compute, catalogue, tmp_path):
    first = compute(catalogue)
    assert compute(catalogue[::-1].assign(stock=3), launch=never) == first
    catalogue.loc[[3, 4], "title"] = ["Tent Tent", None]
    second = compute(catalogue)
    assert [(one.facts["texts_encoded"], one.facts["texts_reused"]) for one in (first, second)] == [
        (60, 0),
        (1, 58),
    ]
    assert second.facts["without_text"] == 1 and not ItemFeatures(second).dense[4].any()
    assert (
        compute(catalogue.assign(price=range(60)), "features.numbers=price", launch=never).facts["dense_size"]
        == 18
    )

    other = write_backbone(tmp_path / "other", "bert", seed=1)
    for setting in (f"features.encoder={other}", "features.max_tokens=4"):
        assert compute(catalogue, setting).facts["texts_encoded"] == 59


def test_a_rejected_row_is_counted_and_named(compute, catalogue, caplog):
    settings = ("features={text: [], numbers: price}", "data.checks.max_reject_share=0.1")
    facts = compute(catalogue.assign(price=["$5", *range(59)]), *settings).facts
    assert (facts["items"], facts["rejected"]) == (59, 1) and "price: not a number" in caplog.text


def test_what_a_failed_run_encoded_is_kept(lab, compute, catalogue):
    def fail_at_the_end(job):
        lab.pool(job)
        raise PipelineError("lost")

    with pytest.raises(PipelineError, match="lost"):
        compute(catalogue, launch=fail_at_the_end)
    assert compute(catalogue, launch=never).facts["texts_reused"] == 60


def test_an_encoder_that_cannot_be_used_is_refused_by_name(compute, catalogue, backbones, tmp_path):
    def retype(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"model_type": "homemade"}))

    damages = {
        "no weights as safetensors": lambda folder: (folder / "model.safetensors").unlink(),
        "cannot be loaded": lambda folder: (folder / "model.safetensors").write_bytes(b"cut"),
        "tokenizer": lambda folder: [path.unlink() for path in folder.glob("tokenizer*")],
        "does not know the type": retype,
    }
    for number, (message, damage) in enumerate(damages.items()):
        damage(folder := Path(shutil.copytree(backbones.bert, tmp_path / str(number))))
        with pytest.raises(InputError, match=message):
            compute(catalogue, f"features.encoder={folder}")


def test_items_without_events_are_recommended_from_their_features(lab, catalogue, tmp_path):
    """Three accessories occur only as last events. One item has no text, and one is not in the catalogue."""
    log, hidden = lab.log(), ["sku-0041", "sku-0045", "sku-0049"]
    ends = log[log["item_id"].isin(hidden)].groupby("user_id")["timestamp"].min()
    log = (
        log[~(log["timestamp"] > log["user_id"].map(ends))]
        .groupby("user_id")
        .filter(lambda own: len(own) > 3)
    )
    log.to_csv(tmp_path / "events.csv", index=False)
    catalogue["tags"] = catalogue["title"].str.replace(" ", "|", n=1)
    catalogue.loc[2, ["title", "tags"]] = None
    catalogue.loc[60] = ["brand-new", "Corvalo Tent", "Corvalo|Tent"]
    catalogue.drop(3).to_csv(tmp_path / "items.csv", index=False)
    data = (f"data.events={tmp_path}/events.csv", f"data.items={tmp_path}/items.csv", "train.epochs=20")
    features = (WITH_FEATURES, "features={text: [], categories: tags}", "train.optimizer.rate=0.02")

    recalls = []
    for settings in (data, (*data, *features, "model.items.id_dropout=0.5")):
        trained = lab.train(*settings, "train.validate_every_epochs=20")
        store, project = trained.store, lab.project(trained.store, *settings)
        embeddings = embed_items(open_pipeline(project, store, lab.pool), trained.checkpoint)
        evaluation = evaluate(open_pipeline(project, store, lab.pool), embeddings)
        cold = evaluation.facts["slices"]["cold_items"]
        assert cold["users"] == log["item_id"].isin(hidden).sum() > 20
        recalls.append(cold["model"]["recall@10"])
    assert recalls[0] == 0 and recalls[1] > 2 * 10 / 60
    assert (embeddings.facts["cold_items"], embeddings.facts["uncatalogued_items"]) == (4, 1)
    model = Recommender.load(
        make_bundle(open_pipeline(project, store, lab.pool), evaluation, trained.checkpoint).uri
    )
    lists = model.recommend(
        pd.DataFrame({"user_id": ["a", "b"], "item_id": ["sku-0000", "brand-new"]}), k=100
    )
    assert {"brand-new", "sku-0002", "sku-0003", *hidden} <= set(lists.query("user_id == 'a'")["item_id"])
    assert "sku-0001" in lists.query("user_id == 'b' and rank <= 10")["item_id"].tolist()


def test_a_changed_catalogue_still_starts_warm_and_gc_keeps_what_is_in_use(
    lab, backbones, catalogue, tmp_path
):
    store, runs = lab.new_store(), []
    own = (WITH_FEATURES, f"features.encoder={backbones.bert}", f"data.items={tmp_path}/items.csv")
    for day in DATES[:2]:
        catalogue.loc[len(catalogue)] = [f"new on {day}", "Junivar Tent"]
        catalogue.to_csv(tmp_path / "items.csv", index=False)
        runs.append(night(lab, store, day, *own))
    assert runs[1].parent == runs[0].checkpoint.version and runs[1].bundle.facts["items"] == 62
    retention = RetentionSettings(keep_days=0, rollbacks=0)
    collect(open_pipeline(runs[1].project.model_copy(update={"retention": retention}), store))
    assert [one.version for one in store.all("item_features")] == [runs[1].checkpoint.inputs["item_features"]]
    Path(store.all("item_features")[0].file("texts.parquet")).write_bytes(b"")
    assert "texts.parquet" in verify(store).problems[0]
