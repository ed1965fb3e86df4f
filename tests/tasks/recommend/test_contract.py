import pytest

from rec_pipeline.testing.encoder import EncoderContract
from tests.backbones import PATIENTLY, hllm


class Contract(EncoderContract):
    """In the session's lab, with settings that can name its backbones."""

    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, lab):
        return lab

    @pytest.fixture(scope="class")
    @classmethod
    def own(cls, backbones):
        return cls.settings_with(backbones)


def with_features(backbones):
    return ("model.items.kind=ids_and_features", f"features.encoder={backbones.bert}")


class TestSASRec(Contract):
    @staticmethod
    def settings_with(backbones):
        return ()


class TestSASRecWithFeatures(Contract):
    @staticmethod
    def settings_with(backbones):
        return (*with_features(backbones), "features.words=true", "model.loss.sampling=popularity")


class TestHSTU(Contract):
    @staticmethod
    def settings_with(backbones):
        return ("model.kind=hstu", "model.heads=2", "model.blocks=2")


class TestHSTUWithFeatures(Contract):
    two_ranks = ("compute.ranks=2", "compute.tables=local")
    learning = (*PATIENTLY, "train.epochs=20")

    @staticmethod
    def settings_with(backbones):
        return ("model.kind=hstu", *with_features(backbones), "model.loss.kind=gbce")


class TestHLLMOfLlamas(Contract):
    learning = PATIENTLY

    @staticmethod
    def settings_with(backbones):
        tuning = ("model.item_tower.tuning=full", "model.user_tower.lora={alpha: 16, dropout: 0}")
        return hllm(backbones.llama, backbones.llama, *tuning, "model.loss.sampling=in_batch")


class TestHLLMOfBerts(Contract):
    learning = PATIENTLY

    @staticmethod
    def settings_with(backbones):
        lora = "{rank: 4, alpha: 4, dropout: 0}"
        items = f"model.item_tower={{pooling: mean, batching: by_length, layers: 1, lora: {lora}}}"
        return hllm(backbones.bert, backbones.bert, items, "model.user_tower.tuning=full")


class TestHLLMWithFrozenTowers(Contract):
    learning = PATIENTLY

    @staticmethod
    def settings_with(backbones):
        frozen = ("model.item_tower={tuning: frozen, pooling: mean}", "model.user_tower.tuning=frozen")
        return hllm(backbones.bert, backbones.llama, *frozen)
