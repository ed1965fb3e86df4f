"""The whole project file."""

from operator import attrgetter
from typing import Any, Self

from pydantic import Field, model_validator

from rec_pipeline.config.base import Settings
from rec_pipeline.config.compute import ComputeSettings
from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.features import FeatureSettings
from rec_pipeline.config.graph import EdgeSettings
from rec_pipeline.config.impressions import ImpressionSettings
from rec_pipeline.config.model import HLLMSettings, ModelSettings, SASRecSettings
from rec_pipeline.config.operations import AutomationSettings, GateSettings, RetentionSettings, ServeSettings
from rec_pipeline.config.outputs import EvaluationSettings, RecommendSettings, TrackingSettings
from rec_pipeline.config.split import Split, TimeSplit
from rec_pipeline.config.tasks import RETRIEVAL, TaskTraits
from rec_pipeline.config.train import TrainSettings
from rec_pipeline.config.tuning import TuneSettings


class Project(Settings):
    store: str = Field(default="store", min_length=1)
    """Where all artifacts are kept: a folder or a `gs://` URI."""
    data: DataSettings = DataSettings()
    split: Split = Field(default=TimeSplit(), discriminator="kind")
    features: FeatureSettings = FeatureSettings()
    impressions: ImpressionSettings = ImpressionSettings()
    edges: EdgeSettings = EdgeSettings()
    model: ModelSettings = Field(default=SASRecSettings(), discriminator="kind")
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
    models: dict[str, dict[str, Any]] = Field(default={})
    """Several models by name, each with a `preset` or sections of its own. The other sections are shared."""

    @property
    def task(self) -> TaskTraits:
        return self.model.task

    @property
    def graphs(self) -> set[str]:
        """The project's other models whose vectors this one reads."""
        sources = [self.features.graph, *self.impressions.vectors.values()]
        return {source.model for source in sources if source and source.model}

    def store_of(self, model: str) -> str:
        """The store of another named model in the same project."""
        return f"{self.store.rpartition('/')[0]}/{model}"

    @property
    def starts_warm(self) -> bool:
        return isinstance(self.split, TimeSplit) if self.train.warm_start == "auto" else self.train.warm_start

    @property
    def has_counts(self) -> bool:
        """Of a recommender: whether it has the `sources` and `blend` steps."""
        return isinstance(self.split, TimeSplit) or bool({*(self.recommend.sources or ())} - {"model"})

    @model_validator(mode="after")
    def _rules_name_files(self) -> Self:
        for key in ("data.exclude_users", "recommend.allow_items", "recommend.block_items"):
            if attrgetter(key)(self) == "":  # Likely from an unset shell variable.
                raise ValueError(f"{key} is empty. Name a file, or set it to null to lift the rule")
        return self

    @model_validator(mode="after")
    def _optimizer_fits_strategy(self) -> Self:
        optimizer, deepspeed = self.train.optimizer.kind, self.compute.strategy == "deepspeed"
        if optimizer == "deepspeed_adam" and not deepspeed:
            raise ValueError("train.optimizer.kind=deepspeed_adam needs compute.strategy=deepspeed")
        return self

    @model_validator(mode="after")
    def _model_fits_strategy(self) -> Self:
        if self.compute.requires_sharding and isinstance(self.model, HLLMSettings):
            raise ValueError(
                "model.kind=hllm has no table for TorchRec to shard. Set compute.strategy to ddp or deepspeed"
            )
        return self

    @model_validator(mode="after")
    def _settings_fit_task(self) -> Self:
        if self.models:  # These are the shared settings, of which each model takes what is for it.
            return self
        task, model = self.task, f"model.kind={self.model.kind}"
        if self.split.kind not in task.splits:
            raise ValueError(f"{model} takes split.kind={' or '.join(task.splits)}, not {self.split.kind}")
        for key in ("train.early_stopping.metric", "gate.metric"):
            metric = attrgetter(key)(self)
            label, labels = metric.partition("/")[2], self.impressions.labels
            if not task.chooses_by(metric) or (label and labels and label not in labels):
                raise ValueError(f"{key}: {model} has no metric {metric!r}. Its default is {task.metric}")
        for key in task.unused:
            section, _, name = key.partition(".")
            default = Project.model_fields[section].default
            if attrgetter(key)(self) != (getattr(default, name) if name else default):
                raise ValueError(f"{key} does not apply to {model}")
        return self

    @model_validator(mode="after")
    def _recommender_fits_split(self) -> Self:
        if self.models or self.task is not RETRIEVAL:
            return self
        recommend, length = self.recommend, self.evaluation.list_length
        if not isinstance(self.split, TimeSplit):
            of_periods = {
                "recommend.horizon_days": recommend.horizon_days,
                "recommend.target_events": recommend.target_events,
            }
            if key := next(filter(of_periods.get, of_periods), None):
                raise ValueError(f"{key} needs split.kind=time: leave_one_out tests each user's last event")
        elif self.evaluation.request_time == "target":
            raise ValueError(
                "evaluation.request_time=target needs split.kind=leave_one_out: "
                "the time split asks for each list at the start of its period"
            )
        if not self.has_counts and {"buy_again", "ease"}.intersection(self.gate.must_beat):
            raise ValueError("gate.must_beat needs split.kind=time, or a counted source in recommend.sources")
        if self.has_counts and int(self.gate.metric.partition("@")[2]) > length:
            raise ValueError(
                f"gate.metric: the tested lists have {length} items. Add its K to evaluation.cutoffs"
            )
        if "content" in (recommend.sources or ()) and self.data.events and not self.data.items:
            raise ValueError("recommend.sources: content needs a catalogue. Set data.items")
        return self

    @model_validator(mode="after")
    def _graph_vectors_are_read(self) -> Self:
        if self.features.graph and not self.models and not getattr(self.model, "reads_features", False):
            raise ValueError("features.graph needs model.items.kind=ids_and_features")
        return self
