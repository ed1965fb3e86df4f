"""The `train` section: how the loop runs, and when it stops."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rec_pipeline.config.base import Settings
from rec_pipeline.config.optimization import (
    ConstantSchedule,
    DenseOptimizer,
    ParameterGroup,
    Schedule,
    TableOptimizer,
)

Precision = Literal["fp32", "bf16"]


class EarlyStopping(Settings):
    metric: str = "ndcg@10"
    """The validation metric that chooses the weights to keep."""
    patience: PositiveInt | None = 5
    """Stop after this many validations in a row without a new best; `null` never stops early."""
    min_gain: NonNegativeFloat | None = Field(default=None, exclude_if=lambda share: share is None)
    """A new best renews the patience only if it is higher by this share. By default 0, but for a network for
    the period 0.05, or 0.01 under the short validation of a network alone."""
    min_epochs: NonNegativeInt = 0
    """Do not stop early before this many epochs are done."""


class WarmSettings(Settings):
    epochs: PositiveInt = 8
    """The most passes over the new rows, or the users with new events, and never more than `train.epochs`."""
    replay: NonNegativeFloat = 2.0
    """How many older rows or users are replayed for each new one, in the catch-up too."""
    rate_factor: PositiveFloat = 0.5
    """Multiplies `train.optimizer.rate`, in the catch-up too."""
    full_retrain_days: PositiveInt | None = 90
    """Train from scratch once the last full training is this many days back; `null` never does."""


class TrainSettings(Settings):
    epochs: PositiveInt = 100
    """The most passes over the data. In retrieval each takes one window of events from every user."""
    max_steps: PositiveInt | None = None
    """The most optimizer steps."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Seeds the first weights, the shuffle, the negatives and dropout."""
    batch_size: PositiveInt = 128
    """Users, impressions or edges in one optimizer step, over all ranks together."""
    accumulation: PositiveInt = 1
    """Each rank cuts its share of a batch into this many passes, which saves memory."""
    window: Literal["latest", "random"] = "latest"
    """Which window an epoch takes from a history that is longer than the model's length."""
    precision: Literal["auto"] | Precision = "auto"
    """`auto` is bf16 mixed precision where the processor has instructions for it."""
    optimizer: DenseOptimizer = DenseOptimizer()
    """Updates all but the embedding tables."""
    table_optimizer: TableOptimizer = TableOptimizer()
    """Updates the embedding tables."""
    groups: tuple[ParameterGroup, ...] = ()
    """Exceptions by parameter name. The longest matching prefix applies."""
    schedule: Schedule = Field(default=ConstantSchedule(), discriminator="kind")
    """Scales the rates of both optimizers, step by step."""
    clip_norm: PositiveFloat | None = None
    """Limits the norm of the dense parameters' gradient."""
    validate_every_epochs: PositiveInt = 1
    """Epochs between validations. The last step is always validated."""
    validate_every_steps: PositiveInt | None = None
    """Optimizer steps between validations, in place of `validate_every_epochs`."""
    early_stopping: EarlyStopping = EarlyStopping()
    """Which weights are kept, and when training ends early."""
    warm_start: Literal["auto"] | bool = "auto"
    """Start from the latest earlier model that passed the gate; `auto` does so with the `time` split."""
    warm: WarmSettings = WarmSettings()
    """How a warm start trains."""
    refit_epochs: NonNegativeInt = 2
    """Passes in which a model that passed the gate catches up on the `time` split's held-out days."""
    checkpoint_every: PositiveInt | None = 1000
    """Optimizer steps between snapshots to resume from. The end of an epoch and SIGTERM also save one."""
    keep_checkpoints: PositiveInt = 2
    """How many of the latest snapshots are kept while training is unfinished."""


NOT_IN_VERSION = {"checkpoint_every", "keep_checkpoints", "warm_start", "warm", "refit_epochs"}
"""Settings left out of a checkpoint's version. They affect the weights only through a parent, if at all."""
