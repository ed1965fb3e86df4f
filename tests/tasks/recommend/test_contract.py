from tests.backbones import PATIENTLY, hllm
from tests.tasks.recommend.contract import Contract


def with_features(backbones):
    return ("model.items.kind=ids_and_features", f"features.encoder={backbones.bert}")


class TestSASRec(Contract):
    def settings(self, backbones):
        return ()


class TestSASRecWithFeatures(Contract):
    def settings(self, backbones):
        return (*with_features(backbones), "features.words=true", "model.loss.sampling=popularity")


class TestHSTU(Contract):
    def settings(self, backbones):
        return ("model.kind=hstu", "model.heads=2", "model.blocks=2")


class TestHSTUWithFeatures(Contract):
    two_ranks = ("compute.ranks=2", "compute.tables=local")
    learning = (*PATIENTLY, "train.epochs=20")

    def settings(self, backbones):
        return ("model.kind=hstu", *with_features(backbones), "model.loss.kind=gbce")


class TestHLLMOfLlamas(Contract):
    learning = PATIENTLY

    def settings(self, backbones):
        tuning = ("model.item_tower.tuning=full", "model.user_tower.lora={alpha: 16, dropout: 0}")
        return hllm(backbones.llama, backbones.llama, *tuning, "model.loss.sampling=in_batch")


class TestHLLMOfBerts(Contract):
    learning = PATIENTLY

    def settings(self, backbones):
        lora = "{rank: 4, alpha: 4, dropout: 0}"
        items = f"model.item_tower={{pooling: mean, batching: by_length, layers: 1, lora: {lora}}}"
        return hllm(backbones.bert, backbones.bert, items, "model.user_tower.tuning=full")


class TestHLLMWithFrozenTowers(Contract):
    learning = PATIENTLY

    def settings(self, backbones):
        frozen = ("model.item_tower={tuning: frozen, pooling: mean}", "model.user_tower.tuning=frozen")
        return hllm(backbones.bert, backbones.llama, *frozen)
