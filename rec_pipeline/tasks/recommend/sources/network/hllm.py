"""HLLM's two towers. Each is a `transformers` network between projections to and from `model.width`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rec_pipeline.config.model import HLLMSettings
from rec_pipeline.config.towers import Tower
from rec_pipeline.config.train import Precision
from rec_pipeline.tasks.recommend.features.backbone import Backbone
from rec_pipeline.tasks.recommend.features.pretrained import first_position, load_network, require_positions
from rec_pipeline.tasks.recommend.sources.network.packing import Packed
from rec_pipeline.tasks.recommend.sources.network.spec import LLAMA_FAMILY
from rec_pipeline.tasks.recommend.sources.network.texts import Texts
from rec_pipeline.training.layers import Dropout, compute_dtype, language_autocast, start_in_half


class _Tower(nn.Module):
    def __init__(
        self, settings: Tower, backbone: Backbone, width: int, pretrained: bool, precision: Precision
    ) -> None:
        super().__init__()
        self._precision = precision
        self.backbone = load_network(backbone, settings.layers, pretrained).train()
        self.input_width: int = self.backbone.get_input_embeddings().embedding_dim
        self.output = nn.Linear(self.backbone.config.hidden_size, width, bias=False)
        self._first_position = first_position(self.backbone)
        if settings.tuning != "full":
            self.backbone.requires_grad_(False)
        if settings.tuning == "lora":
            self._adapt(settings)

    @property
    def blocks(self) -> nn.ModuleList:
        return next(module for module in self.backbone.modules() if isinstance(module, nn.ModuleList))

    def states(self, vectors: Tensor, packed: Packed, causal: bool) -> Tensor:
        """From input vectors `[slots, input_width]` to last states. Each sequence has its own positions."""
        rows, width = packed.starts.shape
        positions = torch.arange(width, device=vectors.device) - packed.starts + self._first_position
        inputs = vectors.float().view(rows, width, self.input_width)
        with language_autocast(self._precision, vectors.device):
            bias = packed.attention_bias(compute_dtype(vectors.device), causal).unsqueeze(1)
            outputs = self.backbone(inputs_embeds=inputs, attention_mask=bias, position_ids=positions)
        return outputs.last_hidden_state.flatten(0, 1)

    def _adapt(self, settings: Tower) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        projections = [
            name
            for name, module in self.backbone.named_modules()
            if isinstance(module, nn.Linear) and ("attn" in name or "attention" in name)
        ]
        lora = settings.lora
        config = LoraConfig(
            r=lora.rank, lora_alpha=lora.alpha, lora_dropout=lora.dropout, target_modules=projections
        )
        inject_adapter_in_model(config, self.backbone)


class ItemTower(_Tower):
    def __init__(
        self, settings: HLLMSettings, backbone: Backbone, pretrained: bool, precision: Precision = "fp32"
    ) -> None:
        super().__init__(settings.item_tower, backbone, settings.width, pretrained, precision)
        start_in_half(self.output.weight, 0)
        self._causal = backbone.config["model_type"] in LLAMA_FAMILY
        self.token = None
        if settings.item_tower.pooling == "token":
            words = self.backbone.get_input_embeddings().weight.detach()
            self.token = nn.Parameter(words.mean(0) if pretrained else torch.empty(self.input_width))

    def forward(self, groups: Sequence[Texts]) -> Tensor:
        """fp32 `[texts, model.width]`, group after group."""
        states = torch.cat(list(map(self._pooled, groups)))
        with torch.autocast(states.device.type, enabled=False):  # They differ by little of their length.
            return self.output(states.float())

    def _pooled(self, texts: Texts) -> Tensor:
        require_positions(self.backbone, texts.longest, "features.max_tokens")
        vectors = self.backbone.get_input_embeddings()(texts.tokens)
        if self.token is not None:
            vectors = vectors.index_put((texts.lasts,), self.token)
            return self.states(vectors, texts.packed, self._causal).index_select(0, texts.lasts)
        states = self.states(vectors, texts.packed, self._causal).float()
        sums = states.new_zeros(len(texts.lasts) + 1, states.shape[1]).index_add_(0, texts.owners, states)
        return sums[:-1] / texts.lengths.unsqueeze(1)


class UserTower(_Tower):
    """It reads item vectors in place of tokens, and only ever the past, whatever it was pretrained to do."""

    def __init__(
        self, settings: HLLMSettings, backbone: Backbone, pretrained: bool, precision: Precision = "fp32"
    ) -> None:
        super().__init__(settings.user_tower, backbone, settings.width, pretrained, precision)
        require_positions(self.backbone, settings.length, "model.length")
        self.input = nn.Linear(settings.width, self.input_width, bias=False)
        start_in_half(self.output.weight, 1)
        self.dropout = Dropout(settings.dropout)
        if pretrained:  # Item vectors of length 1 then look like words to it.
            nn.init.normal_(
                self.input.weight, std=float(self.backbone.get_input_embeddings().weight.detach().std())
            )
        self.backbone.set_input_embeddings(nn.Identity())

    def forward(self, items: Tensor, packed: Packed, only: Tensor | None = None) -> Tensor:
        """As `SASRec.forward`."""
        states = self.states(self.input(self.dropout(items)), packed, causal=True)
        return self.output(states if only is None else states[only]).float()
