"""What every retrieval model must do."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.stream import GlobalBatch
from rec_pipeline.errors import StoppedError
from rec_pipeline.lifecycle.bundle import make_bundle
from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.item_features import compute_features
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tables.base import Lookup
from rec_pipeline.tasks.recommend.features.stored import ItemFeatures
from rec_pipeline.tasks.recommend.recommender import Recommender
from rec_pipeline.tasks.recommend.service import Service
from rec_pipeline.tasks.recommend.sources.network.collate import Collate
from rec_pipeline.tasks.recommend.sources.network.model import RetrievalModel
from rec_pipeline.tasks.recommend.sources.network.negatives import Negatives
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.tasks.registry import open_pipeline
from rec_pipeline.testing.lab import ONLY_LAST_VALIDATED, PLAIN_SGD, Lab, assert_same_weights
from rec_pipeline.testing.rank_pool import shared_pool
from rec_pipeline.training.losses import LossInputs

Overrides = tuple[str, ...]


def assert_listed_at_ranks(lists: pd.DataFrame, ranks: pd.DataFrame) -> None:
    """Targets may swap only with items of nearly their score, whose last bits vary with batch and CPU."""
    listed = ranks[["user_id", "item_id"]].merge(lists, how="left")
    expected = ranks[["user_id", "rank"]].merge(lists, how="left")
    tied = np.isclose(listed["score"], expected["score"], rtol=0, atol=1e-4)
    np.testing.assert_array_equal(listed["rank"][~tied], expected["rank"][~tied])


class Bench:
    """A model in this process, whose weights are all a little off their first values, and its batches."""

    def __init__(self, lab: Lab, *overrides: str) -> None:
        store = lab.new_store()
        project: Any = lab.project(store, *overrides)
        dataset = lab.dataset(store)
        features = (
            compute_features(open_pipeline(project, store, lab.pool))
            if project.model.reads_features
            else None
        )
        spec, items = (
            NetworkSpec.from_settings(project.model, features),
            read_parquet(dataset, "items.parquet"),
        )
        self.features = ItemFeatures(features) if features else None
        described: tuple[Any, ...] = (
            (self.features, self.features.rows_of(items["item_id"])) if self.features else ()
        )
        negatives = Negatives(project.model.loss, items["train_events"].to_numpy())
        self.collate = Collate(spec, project.train, negatives, 0, 1, *described)
        self.histories = Sequences.from_arrow(next(Shards(dataset, "train").scan())[1]).slice(0, 30)
        torch.manual_seed(0)
        self.model = RetrievalModel(spec).eval()
        self.table = torch.randn(len(items), project.model.width, requires_grad=True)
        with torch.no_grad():
            for parameter in self.model.parameters():
                parameter.add_(0.05 * torch.randn_like(parameter))

    def run(self, histories: Sequences) -> tuple[torch.Tensor, LossInputs]:
        step = self.collate(histories, GlobalBatch(0, size=len(histories), common=histories))
        rows = {name: self.table[ids] for name, ids in step.lookups.items()}
        return self.model(step.parts[0], Lookup(step.lookups, rows, {}))

    def queries(self, histories: Sequences) -> torch.Tensor:
        """At the real positions."""
        inputs = self.run(histories)[1]
        return inputs.queries[inputs.real].detach()


class EncoderContract:
    """A subclass sets the `settings` that choose its encoder. All three lists are as for `--set`."""

    settings: ClassVar[Overrides] = ()
    two_ranks: ClassVar[Overrides] = ("compute.ranks=2",)
    learning: ClassVar[Overrides] = ("train.epochs=6", "train.optimizer.rate=0.01")

    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, tmp_path_factory: pytest.TempPathFactory) -> Lab:
        return Lab(tmp_path_factory.mktemp("lab"), shared_pool())

    @pytest.fixture(scope="class")
    @classmethod
    def own(cls) -> Overrides:
        return cls.settings

    @pytest.fixture(scope="class")
    @classmethod
    def bench(cls, lab: Lab, own: Overrides) -> Bench:
        """Ids are never dropped, so that an item's vector does not depend on the batch."""
        keep = ["model.items.id_dropout=0"] * ("model.items.kind=ids_and_features" in own)
        return Bench(lab, *own, *keep)

    @pytest.fixture(scope="class")
    @classmethod
    def learned(cls, lab: Lab, own: Overrides) -> SimpleNamespace:
        trained = lab.train(*own, *cls.learning, ONLY_LAST_VALIDATED)
        store, project = trained.store, lab.project(trained.store, *own, *cls.two_ranks)
        embeddings = embed_items(open_pipeline(project, store, lab.pool), trained.checkpoint)
        evaluation = evaluate(open_pipeline(project, store, lab.pool), embeddings)
        bundle = make_bundle(open_pipeline(project, store, lab.pool), evaluation, trained.checkpoint)
        return SimpleNamespace(project=project, store=store, evaluation=evaluation, bundle=bundle)

    def test_it_learns_what_follows_what(self, learned: SimpleNamespace) -> None:
        facts = learned.evaluation.facts
        assert facts["metrics"]["ndcg@10"] > 1.3 * facts["baselines"]["popular"]["ndcg@10"]

    def test_the_bundle_reproduces_the_evaluations_ranks(self, lab: Lab, learned: SimpleNamespace) -> None:
        log, ranks = lab.log(), read_parquet(learned.evaluation, "ranks.parquet").to_pandas()
        histories = log.drop(log.groupby("user_id").tail(1).index)
        lists = Recommender.load(learned.bundle.uri).recommend(histories, k=1000, users=ranks["user_id"])
        assert_listed_at_ranks(lists, ranks)

    def test_the_server_and_onnx_score_as_the_bundle_does(self, lab: Lab, learned: SimpleNamespace) -> None:
        events = lab.log().query("user_id == 'shopper-0007'")
        expected = Recommender.load(learned.bundle.uri).recommend(events, k=5)
        service = Service(learned.store, learned.bundle, learned.project)
        served = service.for_user("shopper-0007", 5).items
        assert [item["score"] for item in served] == pytest.approx(expected["score"].tolist(), abs=1e-3)

        vectors = (
            read_parquet(learned.bundle, "embeddings.parquet").to_pandas().set_index("item_id")["vector"]
        )
        events, end_of_last_day = events.tail(16), 1_714_521_600
        padding = (16 - len(events), 0)
        inputs = {
            "history": np.pad(np.stack(vectors[events["item_id"]].tolist()), (padding, (0, 0)))[None],
            "lengths": np.array([len(events)]),
            "ages": np.pad(end_of_last_day - events["timestamp"].to_numpy(), padding)[None],
        }
        session = onnxruntime.InferenceSession(learned.bundle.read("query_encoder.onnx"))
        [[query]] = session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})
        assert np.stack(vectors[expected["item_id"]].tolist()) @ query == pytest.approx(
            expected["score"].tolist(), abs=1e-3
        )

    def test_every_trainable_parameter_gets_a_gradient(self, bench: Bench) -> None:
        bench.run(bench.histories)[0].backward()
        trainable: dict[str, Any] = {
            name: one for name, one in bench.model.named_parameters() if one.requires_grad
        }
        # A key's bias adds the same to all of a query's scores, so only rounding gives it a gradient.
        idle = [name for name, one in trainable.items() if not one.grad.any() and "key.bias" not in name]
        assert trainable and not idle
        assert (bench.table.grad is not None) == bench.collate.spec.has_table

    def test_no_position_sees_the_future(self, bench: Bench) -> None:
        history = bench.histories.take(bench.histories.lengths.argmax(0, keepdims=True)).first(10)
        later = np.arange(10) >= 6  # The query at position 5 is for the time of event 6, which stays.
        items = np.where(later, history.items[::-1], history.items)
        changed = replace(history, items=items, times=history.times + 10**12 * (np.arange(10) >= 7))
        before, after = bench.queries(history), bench.queries(changed)
        torch.testing.assert_close(before[:6], after[:6], atol=1e-4, rtol=1e-4)
        assert not torch.allclose(before[6], after[6], atol=1e-2)

    def test_padding_and_neighbours_change_nothing(self, bench: Bench) -> None:
        together = bench.queries(bench.histories)
        alone = torch.cat(
            [bench.queries(bench.histories.slice(row, row + 1)) for row in range(len(bench.histories))]
        )
        assert together.shape == alone.shape
        assert torch.cdist(alone, together, p=torch.inf).amin(1).max() < 1e-3

    def test_bf16_gives_nearly_the_same_loss(self, bench: Bench) -> None:
        with torch.autocast("cpu", torch.bfloat16):
            mixed = bench.run(bench.histories)[0]
        torch.testing.assert_close(mixed, bench.run(bench.histories)[0], rtol=0.02, atol=0)

    def test_resume_is_exact(self, lab: Lab, own: Overrides) -> None:
        store, settings = lab.new_store(), (*own, *self.two_ranks, "train.epochs=1")
        with pytest.raises(StoppedError):
            lab.train(*settings, store=store, hook=["stop_after", 3])
        resumed = lab.train(*settings, store=store)
        assert (resumed.facts["resumed_from_step"], resumed.sha) == (3, lab.train(*settings).sha)

    def test_two_ranks_equal_one(self, lab: Lab, own: Overrides) -> None:
        settings = (*own, *PLAIN_SGD, "train.optimizer.rate=0.02", ONLY_LAST_VALIDATED, "train.epochs=1")
        one, two = lab.train(*settings), lab.train(*settings, *self.two_ranks, "train.accumulation=2")
        assert_same_weights(two, one)
        assert two.facts["best"]["metrics"] == pytest.approx(one.facts["best"]["metrics"], abs=2e-3)
