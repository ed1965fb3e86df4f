"""The `compute` section: where the work runs. None of it counts in an artifact's version."""

from typing import Literal, Self

from pydantic import ByteSize, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rec_pipeline.config.base import Settings
from rec_pipeline.config.launchers import ClusterLauncher, Launcher, LocalLauncher
from rec_pipeline.errors import InputError

ShardingType = Literal["table_wise", "row_wise", "column_wise", "data_parallel"]

_WIDEST_GPU_SHARD = 2048


class ShardingSettings(Settings):
    allowed: tuple[ShardingType, ...] = Field(default=("table_wise", "row_wise"), min_length=1)
    """The types among which TorchRec's planner chooses."""
    pinned: dict[str, ShardingType] = Field(default={})
    """The type of single tables, by name: `{item: row_wise}`."""
    column_shards: PositiveInt = 2
    """How many parts a column-wise table has."""
    memory_per_rank: ByteSize | None = Field(default=None, gt=0)
    """What the planner may assume, such as `16GiB`; by default the GPU's memory, or a share of the host's."""
    reserve: float = Field(default=0.15, ge=0, lt=1)
    """Share of that memory which is kept free of tables."""
    pipeline: Literal["auto"] | bool = "auto"
    """Copy and distribute the next batches' ids while this one computes; `auto` does so on a GPU."""

    def types_for(self, table: str, width: int, device: str) -> list[ShardingType]:
        """The pinned type or the allowed ones, less those whose shards fbgemm could not train."""
        types = [self.pinned[table]] if table in self.pinned else list(self.allowed)
        widths = {"data_parallel": 0, "column_wise": width // self.column_shards}
        types = [one for one in types if device == "cpu" or widths.get(one, width) <= _WIDEST_GPU_SHARD]
        if not types:
            raise InputError(
                f"Table {table} is {width:,} wide, and fbgemm trains shards up to {_WIDEST_GPU_SHARD:,} wide "
                "on a GPU. Lower model.width, or shard it column_wise with enough "
                "compute.sharding.column_shards."
            )
        return types


class DeepSpeedSettings(Settings):
    stage: Literal[1, 2, 3] = 2
    """ZeRO divides the optimizer's state (1), the gradients too (2), and the dense weights too (3)."""
    offload_optimizer: bool = False
    """Keep the optimizer's state in host memory and update it there."""


class ComputeSettings(Settings):
    ranks: Literal["auto"] | PositiveInt = "auto"
    """Number of processes on all nodes together; `auto` is one for each GPU, or one a node without any."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` is CUDA where there is a GPU that torch can use."""
    tables: Literal["auto", "local", "sharded"] = "auto"
    """`sharded` divides them with TorchRec; `auto` does so with several ranks, if TorchRec can run."""
    strategy: Literal["auto", "single", "ddp", "torchrec", "deepspeed"] = "auto"
    """How ranks share the model; `auto` follows from `ranks` and `tables`."""
    launcher: Launcher = Field(default=LocalLauncher(), discriminator="kind")
    """Where the ranks run."""
    sharding: ShardingSettings = ShardingSettings()
    """How sharded tables are planned."""
    deepspeed: DeepSpeedSettings = DeepSpeedSettings()
    """For `strategy: deepspeed`."""
    activation_checkpointing: bool = False
    """Recompute each block in the backward pass, which saves memory."""
    compile: bool = False
    """Compile the blocks with `torch.compile`; on a CPU this needs a C++ compiler."""
    threads: PositiveInt | None = None
    """Threads of a rank; by default the cores divided by the ranks."""
    loader_workers: NonNegativeInt = 0
    """Processes that prepare batches for each rank; with 0 the rank does so itself."""
    timeout: PositiveFloat = 1800
    """Seconds that a rank waits for the others, and a node for the other nodes, before it fails."""
    retries: NonNegativeInt = 0
    """How often Dagster starts failed training again, from its latest snapshot, within the same run."""
    stop_grace: PositiveFloat = 10
    """Seconds that a rank gets to save and end when it is told to stop."""

    @property
    def requires_sharding(self) -> bool:
        return self.tables == "sharded" or self.strategy == "torchrec"

    @model_validator(mode="after")
    def _strategy_fits(self) -> Self:
        needed = "sharded" if self.strategy == "torchrec" else "local"
        if self.strategy != "auto" and self.tables not in ("auto", needed):
            raise ValueError(
                f"compute.strategy={self.strategy} trains {needed} tables, not compute.tables={self.tables}"
            )
        if self.strategy == "single" and self.ranks not in ("auto", 1):
            raise ValueError(f"compute.strategy=single runs on one rank, not compute.ranks={self.ranks}")
        if self.strategy != "deepspeed" and self.deepspeed != DeepSpeedSettings():
            raise ValueError("compute.deepspeed has no effect without compute.strategy=deepspeed")
        return self

    @model_validator(mode="after")
    def _ranks_fit_nodes(self) -> Self:
        if not isinstance(self.launcher, ClusterLauncher):
            return self
        nodes, gpus = self.launcher.nodes, self.launcher.gpus_per_node
        if self.device == ("cpu" if gpus else "cuda"):
            raise ValueError(f"compute.device is {self.device}, but compute.launcher.gpus_per_node is {gpus}")
        if self.strategy == "single" and nodes > 1:
            raise ValueError(f"compute.strategy=single runs on one node, not compute.launcher.nodes={nodes}")
        if self.ranks != "auto" and self.ranks % nodes:
            raise ValueError(f"compute.ranks ({self.ranks}) must be a multiple of the {nodes} nodes")
        if self.ranks != "auto" and 0 < nodes * gpus < self.ranks:
            raise ValueError(
                f"compute.ranks is {self.ranks}, but each rank needs a GPU and the nodes have {nodes * gpus}"
            )
        return self
