"""Loading a backbone's network and tokenizer through `transformers`, which brings torch with it."""

from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.initialization import no_init_weights

from rec_pipeline.errors import InputError
from rec_pipeline.tasks.recommend.features.backbone import Backbone

_FAILURES = (OSError, ValueError, RuntimeError, SafetensorError)


def load_network(backbone: Backbone, layers: int | None, pretrained: bool = True) -> Any:
    """Its first layers, in fp32 and without dropout or a head. Unless `pretrained`, the weights are unset."""
    try:
        config = _configure(backbone, layers)
        if pretrained:
            network, loading = transformers.AutoModel.from_pretrained(
                backbone.folder(),
                config=config,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
            if missing := sorted(name for name in loading["missing_keys"] if not name.startswith("pooler.")):
                raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
        else:
            with no_init_weights():
                network = transformers.AutoModel.from_config(config, dtype=torch.float32)
    except _FAILURES as error:
        raise InputError(f"The model {backbone.name} cannot be loaded: {str(error)[:300]}") from None
    if not torch.cuda.is_available():  # A CPU's fused attention is slow to differentiate in bf16.
        network.set_attn_implementation("eager")
    if hasattr(network, "pooler"):
        network.pooler = None
    return network


def load_tokenizer(backbone: Backbone) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(backbone.folder(), trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # Without its files, an empty one is made.
            raise ValueError("it has no vocabulary")
    except _FAILURES as error:
        raise InputError(f"The tokenizer of {backbone.name} cannot be loaded: {str(error)[:300]}") from None
    return tokenizer


def first_position(network: Any) -> int:
    """RoBERTa and its kin count positions from after their padding token's number."""
    padding = getattr(
        getattr(getattr(network, "embeddings", None), "position_embeddings", None), "padding_idx", None
    )
    return 0 if padding is None else padding + 1


def require_positions(network: Any, needed: int, setting: str) -> None:
    most = getattr(network.config, "max_position_embeddings", needed) - first_position(network)
    if needed > most:
        raise InputError(f"{setting} needs {needed} positions, and the backbone has {most}. Lower it.")


def _configure(backbone: Backbone, layers: int | None) -> Any:
    fields: dict[str, Any] = {
        name: 0.0 if "dropout" in name and isinstance(value, float) else value
        for name, value in backbone.config.items()
    }
    if (kind := fields.pop("model_type")) not in transformers.CONFIG_MAPPING:
        raise ValueError(f"transformers does not know the type {kind!r}, and a model's own code is not run")
    config = transformers.AutoConfig.for_model(kind, **fields | {"use_cache": False})
    if layers:
        if layers > config.num_hidden_layers:
            raise ValueError(f"it has {config.num_hidden_layers} layers, and `layers` is {layers}")
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    return config
