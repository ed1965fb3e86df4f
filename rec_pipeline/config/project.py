"""The whole project file."""

from typing import Self

from pydantic import Field, model_validator

from rec_pipeline.config.base import Settings
from rec_pipeline.config.compute import ComputeSettings
from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.features import FeatureSettings
from rec_pipeline.config.model import HLLMSettings, ModelSettings, SASRecSettings
from rec_pipeline.config.operations import AutomationSettings, GateSettings, RetentionSettings, ServeSettings
from rec_pipeline.config.outputs import EvaluationSettings, RecommendSettings, TrackingSettings
from rec_pipeline.config.split import Split, TimeSplit
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.config.tuning import TuneSettings


class Project(Settings):
    store: str = Field(default="store", min_length=1)
    """Where all artifacts are kept: a folder or a `gs://` URI."""
    data: DataSettings = DataSettings()
    split: Split = Field(default=TimeSplit(), discriminator="kind")
    features: FeatureSettings = FeatureSettings()
    model: ModelSettings = SASRecSettings()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    recommend: RecommendSettings = RecommendSettings()
    compute: ComputeSettings = ComputeSettings()
    tracking: TrackingSettings = TrackingSettings()
    gate: GateSettings = GateSettings()
    automation: AutomationSettings = AutomationSettings()
    retention: RetentionSettings = RetentionSettings()
    serve: ServeSettings = ServeSettings()
    tune: TuneSettings = TuneSettings()

    @property
    def starts_warm(self) -> bool:
        return isinstance(self.split, TimeSplit) if self.train.warm_start == "auto" else self.train.warm_start

    @model_validator(mode="after")
    def _optimizer_fits_strategy(self) -> Self:
        optimizer, deepspeed = self.train.optimizer.kind, self.compute.strategy == "deepspeed"
        if optimizer == "deepspeed_adam" and not deepspeed:
            raise ValueError("train.optimizer.kind=deepspeed_adam needs compute.strategy=deepspeed")
        return self

    @model_validator(mode="after")
    def _model_fits_strategy(self) -> Self:
        sharded = self.compute.tables == "sharded" or self.compute.strategy == "torchrec"
        if sharded and isinstance(self.model, HLLMSettings):
            raise ValueError(
                "model.kind=hllm has no table for TorchRec to shard. Set compute.strategy to ddp or deepspeed"
            )
        return self
