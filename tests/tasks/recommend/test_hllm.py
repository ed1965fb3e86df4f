import pickle
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file

from rec_pipeline import InputError, Recommender
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.model import HLLMSettings
from rec_pipeline.errors import StoppedError
from rec_pipeline.tasks.recommend.features.backbone import Backbone
from rec_pipeline.tasks.recommend.features.stored import SAMPLE_ITEMS
from rec_pipeline.tasks.recommend.sources.network.hllm import ItemTower, UserTower
from rec_pipeline.tasks.recommend.sources.network.model import RetrievalModel
from rec_pipeline.tasks.recommend.sources.network.packing import Packing
from rec_pipeline.tasks.recommend.sources.network.spec import BERT_FAMILY, LLAMA_FAMILY, NetworkSpec
from rec_pipeline.tasks.recommend.sources.network.texts import lay_out
from rec_pipeline.testing.encoder import Bench
from rec_pipeline.training import layers
from tests.backbones import PATIENTLY, hllm, write_backbone
from tests.lab import ONLY_LAST_VALIDATED, PLAIN_SGD, assert_same_weights, zero
from tests.nights import DATES, night
from tests.sequences import share_of

TEXTS = [[5, 6, 7], [9], [3, 4, 5, 6, 7, 8, 9, 10], [11, 2], [8, 8, 8]]
FEATURES = SimpleNamespace(
    blank=1,
    lists=lambda _, rows: (
        np.concatenate([TEXTS[row] for row in rows]),
        np.array([len(TEXTS[row]) for row in rows]),
    ),
)


@pytest.mark.parametrize("kind", LLAMA_FAMILY + BERT_FAMILY)
@torch.no_grad()
def test_a_tower_gives_what_the_backbone_gives_for_each_sequence_alone(kind, tmp_path):
    backbone = Backbone.find(write_backbone(tmp_path, kind), "backbone")
    network = transformers.AutoModel.from_pretrained(tmp_path)
    for pooling, batching in (("token", "packed"), ("mean", "packed"), ("token", "by_length")):
        settings = HLLMSettings(item_tower={"pooling": pooling, "batching": batching}, dropout=0)
        tower = ItemTower(settings, backbone, pretrained=True)
        groups, places = lay_out(FEATURES, np.arange(5), settings.item_tower)
        for text, vector in zip(map(torch.tensor, TEXTS), tower(groups)[places], strict=True):
            if pooling == "token":
                inputs = torch.cat([network.get_input_embeddings()(text), tower.token[None]])
                state = network(inputs_embeds=inputs[None]).last_hidden_state[0, -1]
            else:
                state = network(text[None]).last_hidden_state[0].mean(0)
            torch.testing.assert_close(vector, tower.output(state), atol=1e-4, rtol=0)

    tower, items = UserTower(settings, backbone, pretrained=True), torch.randn(8, 64)
    packed = tower(items, Packing.tight(np.array([5, 3]), 8).packed())
    start = tower(items[5:7], Packing.tight(np.array([2]), 2).packed())
    torch.testing.assert_close(packed[5:7], start, atol=1e-4, rtol=0)


@torch.no_grad()
def test_on_a_gpu_the_towers_encode_in_the_precision_of_training(backbones, monkeypatch):
    backbone = Backbone.find(backbones.llama, "backbone")
    spec = NetworkSpec(model=HLLMSettings(dropout=0), item_tower=backbone, user_tower=backbone)
    groups, _ = lay_out(FEATURES, np.arange(5), spec.model.item_tower)

    def encoded(precision):
        torch.manual_seed(0)
        trained = NetworkSpec.of(spec.settings | {"train": {"precision": precision}})
        model = RetrievalModel(NetworkSpec.of(trained.settings)).eval()  # As a bundle has it.
        items = model.items.tower(groups)
        return torch.cat([items, model.encoder(items, Packing.tight(np.array([5]), 5).packed())])

    exact = encoded("bf16")
    monkeypatch.setattr(layers, "_is_fast_in_bf16", lambda device: True)
    assert torch.equal(encoded("fp32"), exact)
    assert 0 < (encoded("bf16") - exact).norm() < 0.05 * exact.norm()


def test_a_rank_encodes_each_of_its_items_once_and_only_its_share_of_the_candidates(lab, backbones):
    bench = Bench(lab, *hllm(backbones.llama, backbones.llama), "model.loss.negatives=30")
    histories = bench.histories.slice(0, 6).last(17)

    def encoded(histories, rank, ranks):
        [part] = replace(bench.collate, rank=rank, ranks=ranks)(*share_of(histories)).parts
        return len(part.items.text_places) - SAMPLE_ITEMS

    distinct = len(np.unique(histories.items))
    assert distinct <= encoded(histories, 0, 1) <= distinct + 30 and distinct < len(histories.items)
    assert [encoded(histories, rank, 3) for rank in range(3)] == [encoded(histories, 0, 1) - 20] * 3


@pytest.fixture(scope="module")
def mixed(backbones):
    """A tower that trains whole and in groups, and one with adapters."""
    items = "model.item_tower={tuning: full, batching: by_length}"
    return hllm(
        backbones.bert, backbones.llama, items, "model.user_tower.lora.dropout=0", ONLY_LAST_VALIDATED
    )


@pytest.mark.parametrize("placement", [("compute.ranks=2",), zero(2), zero(3)], ids=["ddp", "zero2", "zero3"])
def test_with_recomputed_layers_every_strategy_equals_one_process_and_resumes(lab, mixed, placement):
    settings = (*mixed, *PLAIN_SGD, "train.optimizer.rate=0.02", "train.epochs=1")
    store, placed = lab.new_store(), (*settings, *placement, "compute.activation_checkpointing=true")
    with pytest.raises(StoppedError):
        lab.train(*placed, store=store, hook=["stop_after", 2])
    [index] = Path(store.uri).glob("work/checkpoint/*/step-*/.metadata")
    saved = [
        name for name in pickle.loads(index.read_bytes()).state_dict_metadata if "encoder.backbone" in name
    ]
    assert [name for name in saved if name.startswith("weights/encoder.")] and all(
        "lora_" in name for name in saved if name.startswith("weights/encoder.")
    )
    assert_same_weights(lab.train(*placed, store=store), lab.reference(*settings))


def test_only_the_first_layers_are_kept_and_only_what_is_tuned_changes(lab, backbones):
    towers = ("model.item_tower.layers=1", "model.user_tower.tuning=full")
    weights = lab.train(*hllm(backbones.llama, backbones.llama, *towers)).weights
    pretrained = load_file(Path(backbones.llama, "model.safetensors"))
    name = "backbone.layers.0.mlp.up_proj.weight"
    np.testing.assert_array_equal(weights[f"items.tower.{name}"], pretrained[name.removeprefix("backbone.")])
    assert not np.allclose(weights[f"encoder.{name}"], pretrained[name.removeprefix("backbone.")])
    assert weights["items.tower.backbone.layers.0.self_attn.o_proj.lora_B.default.weight"].any()
    assert not [name for name in weights if name.startswith(("items.tower.backbone.layers.1", "tables"))]


def test_nights_start_warm_and_catch_up_and_the_bundle_needs_no_backbone(lab, backbones, tmp_path):
    folder = shutil.copytree(backbones.bert, tmp_path / "bert")
    store, own = lab.new_store(), ("model.item_tower={tuning: full, pooling: mean}", *PATIENTLY)
    first = night(lab, store, DATES[0], *hllm(backbones.bert, backbones.bert, *own), "train.refit_epochs=0")
    second = night(lab, store, DATES[1], *hllm(folder, folder, *own))
    assert second.parent == first.checkpoint.version and second.bundle.facts["weights"] == "refit"
    shutil.rmtree(folder)
    assert len(Recommender.load(second.bundle.uri).recommend(lab.log()[:1], k=2)) == 2


def test_a_pretrained_model_from_the_hub_learns(lab):
    name = "HuggingFaceTB/SmolLM2-135M"
    towers = hllm(
        name,
        name,
        "model.item_tower.layers=1",
        "model.user_tower.layers=1",
        "train.epochs=3",
        "model.width=128",
    )
    history = lab.train(*towers, ONLY_LAST_VALIDATED).facts["history"]
    first, *_, last = (epoch["loss_sum"] / epoch["targets"] for epoch in history["epochs"])
    assert last < 0.95 * first


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.user_tower.layers=3", "has 2 layers"),
        ("model.length=100", "model.length needs 100 positions"),
        ("data.items=null", "needs a catalogue"),
        ("features.text=[]", "features.text"),
        ("model.user_tower.backbone=/no/such/folder", "model.user_tower.backbone.*neither a folder"),
    ],
)
def test_what_cannot_be_built_is_refused(lab, backbones, setting, message):
    with pytest.raises(InputError, match=message):
        lab.train(*hllm(backbones.llama, backbones.llama), setting)


def test_settings_that_do_not_fit_are_refused_when_they_are_read():
    for setting, message in (
        ("compute.tables=sharded", "no table"),
        ("model.item_tower.tuning=frozen", "pooling=mean"),
    ):
        with pytest.raises(InputError, match=message):
            load_project(overrides=["model.kind=hllm", setting])


def test_the_scale_is_learned_unless_it_is_set():
    assert load_project(overrides=["model.kind=hllm", "model.similarity.kind=cosine"]).model.learns_scale
    assert not load_project(overrides=["model.kind=hllm", "model.similarity.scale=20"]).model.learns_scale


def test_the_example_is_a_valid_project():
    project = load_project(str(Path(__file__).parents[3] / "examples/hllm-1b.yaml"))
    assert (project.model.kind, project.compute.deepspeed.stage) == ("hllm", 3)
