"""A rank of the `item_features` step. It needs no other rank, and what it finishes outlasts a failure."""

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence

from rec_pipeline import progress
from rec_pipeline.config.placement import resolve_precision
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.storage import files
from rec_pipeline.storage.parquet import from_bytes, to_bytes
from rec_pipeline.tasks.recommend.features.pretrained import load_network, load_tokenizer, require_positions
from rec_pipeline.tasks.recommend.features.texts import PENDING, Encoding, keys_of
from rec_pipeline.training.layers import language_autocast

_CHUNK_TEXTS = 4096
_BATCH_TOKENS = {"cpu": 2048, "cuda": 32_768}


def encode_texts(job: Job, rank: Rank) -> Answer:
    encoding = Encoding.model_validate(job.recipe.settings["encoding"])
    pending = from_bytes(files.read_bytes(files.join(job.draft, PENDING)))["text"].to_pylist()
    texts, tokenizer = pending[rank.number :: rank.placement.ranks], load_tokenizer(encoding.backbone)
    limit = encoding.max_tokens + len(tokenizer(encoding.instruction, add_special_tokens=False)["input_ids"])
    network = None
    if encoding.output != "tokens":
        network = load_network(encoding.backbone, encoding.layers).to(rank.device).eval()
        require_positions(network, limit, "features.max_tokens")
    autocast = language_autocast(resolve_precision(job.project), torch.device(rank.device))
    for start in range(0, len(texts), _CHUNK_TEXTS):
        progress.report("Encoding texts", start, len(texts))
        chunk = texts[start : start + _CHUNK_TEXTS]
        prompts = [f"{encoding.instruction}\n{text}".strip() for text in chunk]
        tokens = tokenizer(prompts, truncation=True, max_length=limit)["input_ids"]
        tokens = [own or [0] for own in tokens]
        with autocast:
            encoded = (
                tokens if network is None else list(_vectors(network, tokens, encoding.output == "first"))
            )
        table = pa.table([keys_of(chunk), encoded], schema=encoding.schema)
        files.create(files.join(job.work, f"{uuid.uuid4().hex}.parquet"), to_bytes(table))
    progress.report("Encoding texts", len(texts), len(texts))
    return Answer()


@torch.inference_mode()
def _vectors(network: Any, tokens: Sequence[list[int]], first: bool) -> np.ndarray:
    """In batches of texts that are nearly equally long."""
    waiting, device = np.argsort([-len(own) for own in tokens], kind="stable"), network.device
    order, vectors = waiting, []
    while len(waiting):
        size = max(_BATCH_TOKENS[device.type] // len(tokens[waiting[0]]), 1)
        batch, waiting = waiting[:size], waiting[size:]
        padded = pad_sequence([torch.tensor(tokens[text]) for text in batch], True, -1).to(device)
        real = padded >= 0
        states = network(input_ids=padded.clamp_min(0), attention_mask=real.long()).last_hidden_state.float()
        vectors.append(states[:, 0] if first else (states * real[..., None]).sum(1) / real.sum(1, True))
    return torch.cat(vectors).cpu().numpy()[order.argsort()]
