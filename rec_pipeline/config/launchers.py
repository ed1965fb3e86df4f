"""`compute.launcher`: the machines that run the ranks."""

from typing import Annotated, Literal

from pydantic import ByteSize, Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from rec_pipeline.config.base import Settings

_Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
_Name = Annotated[_Text, Field(min_length=1)]
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class LocalLauncher(Settings):
    kind: Literal["local"] = "local"
    """The ranks run on this machine. The keys down to the next `kind` are for both kinds of cluster."""


class ClusterLauncher(Settings):
    nodes: PositiveInt = 1
    """Number of machines."""
    gpus_per_node: NonNegativeInt = 0
    """GPUs to request on each. With 0 the ranks use the CPU."""
    cpus_per_node: PositiveInt | None = None
    """Cores to request on each; by default 4 for each rank."""
    memory_per_node: ByteSize | None = Field(default=None, gt=0)
    """Host memory to request on each, such as `200GiB`; by default what the cluster gives."""
    environment: dict[_Variable, _Text] = Field(default={})
    """Variables for the nodes, such as `{NCCL_SOCKET_IFNAME: eth0}`. Trackers log them: no secrets."""
    restarts: NonNegativeInt = 5
    """How often a job is submitted again after pre-emption, a time limit or the loss of a node."""
    start_timeout: PositiveFloat = 86_400
    """Seconds that a job may wait for its first node."""


class SlurmLauncher(ClusterLauncher):
    kind: Literal["slurm"] = "slurm"
    """A batch job with one task on each node."""
    partition: _Name | None = None
    """As for `sbatch`."""
    account: _Name | None = None
    """As for `sbatch`."""
    minutes: PositiveInt | None = None
    """The time limit of one submission; by default the partition's."""
    options: tuple[_Text, ...] = ()
    """More options for `sbatch`, such as `[--qos=high, --constraint=h100]`."""
    python: _Name | None = None
    """The nodes' interpreter, with rec-pipeline installed; by default the path of this one."""

    @field_validator("options")
    @classmethod
    def _are_long_options(cls, options: tuple[str, ...]) -> tuple[str, ...]:
        for option in options:
            if not (option.startswith("--") and option[2:3].isalpha()):
                raise ValueError(f"each must be --name or --name=value, not {option!r}")
        return options


class Toleration(Settings):
    key: _Name
    """The key of a taint that the pods tolerate."""
    value: _Name | None = None
    """Its value; by default any."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """Its effect; by default any."""


class KubernetesLauncher(ClusterLauncher):
    kind: Literal["kubernetes"] = "kubernetes"
    """An Indexed Job with one pod for each node, and a headless Service."""
    image: _Name
    """An image whose `python` has the same rec-pipeline as this machine."""
    namespace: str = Field(default="default", pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    """Where the Job is made."""
    context: _Name | None = None
    """The kubeconfig's context; by default its current one, or inside a pod the pod's own cluster."""
    service_account: _Name | None = None
    """The pods' identity, which needs access to the store."""
    node_selector: dict[_Name, _Text] = Field(default={})
    """Labels that the machines must have."""
    tolerations: tuple[Toleration, ...] = ()
    """Taints that the machines may have."""
    labels: dict[_Name, _Text] = Field(default={})
    """Labels for the Job and its pods, such as a queue's name."""
    secrets: tuple[_Name, ...] = ()
    """Names of Secrets whose keys become variables, such as `HF_TOKEN`."""
    shared_memory: ByteSize = Field(default=ByteSize(2**33), gt=0)
    """Bytes of `/dev/shm`, which NCCL and the loader's workers use. What is used counts as memory."""
    scratch_per_node: ByteSize | None = Field(default=None, gt=0)
    """Disk to request for each pod's `/tmp`, where snapshots wait for upload; by default what is free."""


Launcher = LocalLauncher | SlurmLauncher | KubernetesLauncher
