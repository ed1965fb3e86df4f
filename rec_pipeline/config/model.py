"""The `model` section: the network and its loss."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field, JsonValue, PositiveInt, model_validator

from rec_pipeline.config.base import Settings
from rec_pipeline.config.graph import KGESettings
from rec_pipeline.config.losses import Cosine, Dot, LearnedCosine, Loss, SampledSoftmax
from rec_pipeline.config.plugins import load_plugin
from rec_pipeline.config.rankers import RankerSettings
from rec_pipeline.config.tasks import RETRIEVAL, TaskTraits
from rec_pipeline.config.towers import ItemTower, Tower


class Ids(Settings):
    kind: Literal["ids"] = "ids"
    """An item is a learned vector, so only items with events can be recommended."""


class IdsAndFeatures(Settings):
    kind: Literal["ids_and_features"] = "ids_and_features"
    """A projection of the item's `features` is added, which alone stands for an item without events."""
    id_dropout: float = Field(default=0.2, ge=0, lt=1)
    """Share of a step's items that train without their own vector, as new items will have to do."""


class _Retrieval(Settings):
    task: ClassVar[TaskTraits] = RETRIEVAL
    reads_times: ClassVar[bool] = False
    """Whether a query depends on the times of the events and of the request."""

    width: PositiveInt = Field(default=64, multiple_of=4)
    """Length of the item vectors and of the queries; fbgemm needs a multiple of 4."""
    length: PositiveInt = 50
    """How many of a user's latest events the model reads."""
    dropout: float = Field(default=0.2, ge=0, le=0.99)
    """Share of the inputs, and of SASRec's and HSTU's residual branches, that training drops."""
    similarity: Cosine | Dot = Field(default=Cosine(), discriminator="kind")
    """How a query scores an item."""
    loss: Loss = Field(default=SampledSoftmax(), discriminator="kind")
    """The training loss."""

    @property
    def learns_scale(self) -> bool:
        return isinstance(self.similarity, Cosine) and self.similarity.scale == "learned"


class _OverTable(_Retrieval):
    blocks: PositiveInt = 2
    """Number of SASRec's or HSTU's blocks."""
    heads: PositiveInt = 1
    """Attention heads in such a block."""
    items: Ids | IdsAndFeatures = Field(default=Ids(), discriminator="kind")
    """What an item's vector is made of."""

    @property
    def reads_features(self) -> bool:
        return isinstance(self.items, IdsAndFeatures)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.heads ({self.heads}) must divide model.width ({self.width})")
        return self


class SASRecSettings(_OverTable):
    kind: Literal["sasrec"] = "sasrec"
    """A causal transformer over item and position vectors."""
    block: Literal["plain", "ligr"] = "plain"
    """`ligr` adds a sigmoid gate on each residual branch and makes the feed-forward a SwiGLU."""
    expansion: PositiveInt = 4
    """Width of the feed-forward layer, in multiples of `width`."""


class HSTUSettings(_OverTable):
    reads_times: ClassVar[bool] = True

    kind: Literal["hstu"] = "hstu"
    """Gated attention without a softmax, biased by how many events and how much time lie between."""


class HLLMSettings(_Retrieval):
    reads_features: ClassVar[bool] = True

    kind: Literal["hllm"] = "hllm"
    """One language model reads each item's text, and another the history. There is no table of ids."""
    similarity: LearnedCosine | Dot = Field(default=LearnedCosine(), discriminator="kind")
    """How a query scores an item."""
    item_tower: ItemTower = ItemTower()
    """The model that turns an item's text into its vector."""
    user_tower: Tower = Tower()
    """The model that turns the vectors of a history's items into the query."""


class PluginSettings(_OverTable):
    kind: Literal["plugin"] = "plugin"
    """A sequence encoder of your own."""
    encoder: str
    """The name of its entry point in `rec_pipeline.encoders`."""
    options: dict[str, JsonValue] = Field(default={})
    """Keyword arguments for its constructor."""

    @property
    def reads_times(self) -> bool:  # type: ignore[override]
        return getattr(load_plugin("encoder", self.encoder), "reads_times", False)


RetrieverSettings = SASRecSettings | HSTUSettings | HLLMSettings | PluginSettings
ModelSettings = RetrieverSettings | RankerSettings | KGESettings
_TASKS = {variant.model_fields["kind"].default: variant.task for variant in get_args(ModelSettings)}


def task_of(settings: Mapping[str, Any]) -> TaskTraits:
    """The task of a project's raw settings, or of a checkpoint's or bundle's settings."""
    model = settings.get("model")
    return _TASKS.get(str(model.get("kind")) if isinstance(model, dict) else "", RETRIEVAL)
