"""Tiny language models with random weights, saved as the hub's are. They know the synthetic shop's words."""

import re

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from rec_pipeline.data.synthetic_shop import _title

WORDS = sorted({"title", ":", *re.findall(r"\w+", " ".join(map(_title, range(400))))})
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 72,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
OWN_SIZES = {
    **{kind: {"num_key_value_heads": 1} for kind in ("llama", "mistral", "qwen2", "smollm3")},
    **{kind: {"num_key_value_heads": 1, "head_dim": 8} for kind in ("qwen3", "gemma")},
    "distilbert": {"hidden_dim": 32},
    "electra": {"embedding_size": 8},
}
PATIENTLY = (
    *("model.width=64", "model.loss.negatives=60", "train.epochs=12", "train.batch_size=32"),
    *("train.optimizer.rate=0.002", "train.schedule.warmup_steps=20"),
)
"""What it takes for networks that know nothing to learn the shop."""


def write_backbone(folder, kind, seed=0):
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(vocabulary), **SIZES, **OWN_SIZES.get(kind, {})
    )
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def hllm(item_backbone, user_backbone, *more):
    towers = (f"model.item_tower.backbone={item_backbone}", f"model.user_tower.backbone={user_backbone}")
    return ("model.kind=hllm", *towers, "model.item_tower.instruction=Describe", *more)
