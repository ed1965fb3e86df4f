"""Tables divided over the ranks by TorchRec, with fbgemm's fused optimizers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torchrec import KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.types import EmbeddingModuleShardingPlan, ShardingEnv, ShardingPlan

from rec_pipeline.config.compute import ShardingSettings
from rec_pipeline.tables.base import Lookup, Pieces, Sent, Tables, advance
from rec_pipeline.tables.local import LocalTables
from rec_pipeline.tables.planning import declare, plan_tables, sharders
from rec_pipeline.tables.spec import Shard, TableSpec, by_collection


@dataclass(frozen=True)
class Collection:
    """One of TorchRec's sharded collections, and the tables in it."""

    module: Any
    specs: Sequence[TableSpec]
    planned: Mapping[str, Any]
    device: torch.device

    def send(self, features: KeyedJaggedTensor) -> tuple[Any, Any]:
        context = self.module.create_context()
        return context, self.module.input_dist(context, features)

    def compute(self, sent: tuple[Any, Any], rate: float | None) -> Any:
        if rate is not None:
            for group in self.module.fused_optimizer.param_groups:
                group["lr"] = rate
            self.module.fused_optimizer.step()  # Only hands the rate to fbgemm: the backward pass updates.
        return self.module.compute_and_output_dist(*sent).wait()

    def weights(self) -> dict[str, Pieces]:
        state = self.module.state_dict()
        return {spec.name: _pieces(state[_key(spec)]) for spec in self.specs}

    def optimizer_state(self) -> dict[str, Pieces]:
        state = self.module.fused_optimizer.state_dict()["state"]
        squares = {spec.name: state.get(_key(spec), {}).get(f"{spec.name}.momentum1") for spec in self.specs}
        return {name: _pieces(own) for name, own in squares.items() if own is not None}

    def plan(self) -> list[Shard]:
        plan, held = [], [self.weights(), self.optimizer_state()]
        for name in held[0]:
            pieces = [piece for state in held if name in state for piece in state[name].held.values()]
            size = torch.tensor(sum(piece.nbytes for piece in pieces), device=self.device)
            dist.all_reduce(size)
            planned = self.planned[name]
            plan.append(Shard(name, planned.sharding_type, sorted(set(planned.ranks)), int(size)))
        return plan


def shard(
    specs: Sequence[TableSpec], device: torch.device, optimizer: str, settings: ShardingSettings
) -> tuple[list[TableSpec], dict[str, Collection]]:
    """The tables that the plan makes data-parallel, and the others' collections. Needs the process group.

    The former are kept as local tables: TorchRec's own form of them can fail over gloo, and would get a
    dense gradient and another optimizer.
    """
    # Gradients arrive already divided by the targets of all ranks; TorchRec would divide again.
    set_gradient_division(False)
    # Every rank plans, so that a refusal is raised everywhere, and rank 0's plan holds.
    plans = [plan_tables(specs, optimizer, settings, device, dist.get_world_size())]
    dist.broadcast_object_list(plans)
    planned = {name: own for tables in plans[0].plan.values() for name, own in tables.items()}
    copied = [spec for spec in specs if planned[spec.name].sharding_type == "data_parallel"]
    if not (divided := [spec for spec in specs if spec not in copied]):
        return copied, {}
    members = by_collection(divided)
    plan = {
        name: EmbeddingModuleShardingPlan({spec.name: planned[spec.name] for spec in own})
        for name, own in members.items()
    }
    parallel = DistributedModelParallel(
        declare(divided, optimizer),
        env=ShardingEnv.from_process_group(dist.group.WORLD),
        device=device,
        plan=ShardingPlan(plan),
        sharders=sharders(),
        init_data_parallel=False,
    )
    return copied, {
        name: Collection(parallel.module[name], own, planned, device) for name, own in members.items()
    }


def is_pipelined(device: torch.device, settings: ShardingSettings) -> bool:
    return device.type == "cuda" if settings.pipeline == "auto" else settings.pipeline


_BAGS = 1024
"""The number of bags that a lookup's ids are split into. On a GPU, fbgemm gives each bag a single warp."""


class ShardedTables(Tables):
    sharded = True

    def __init__(
        self, specs: Sequence[TableSpec], device: torch.device, optimizer: str, settings: ShardingSettings
    ) -> None:
        super().__init__(specs, device)
        self.pipelined = is_pipelined(device, settings)
        copied, self._collections = shard(specs, device, optimizer, settings)
        self._copied = LocalTables(copied, device, optimizer)

    def send(self, ids: Mapping[str, Tensor]) -> Sent:
        sent = {}
        for name, collection in self._collections.items():
            if name in ids:
                lengths = (torch.arange(_BAGS, device=self.device) + len(ids[name])) // _BAGS
                features = KeyedJaggedTensor(
                    [name], ids[name], lengths=lengths, length_per_key=[len(ids[name])]
                )
                sent[name] = collection.send(features)
        return sent

    def lookup(
        self, ids: Mapping[str, Tensor], rates: Mapping[str, float], sent: Sent | None = None
    ) -> Lookup:
        sent = advance(advance(self.send(ids))) if sent is None else sent
        rows = self._copied.lookup({name: ids[name] for name in ids if name not in sent}, rates).rows
        outputs = {}
        for name, own in sent.items():
            outputs[name] = self._collections[name].compute(own, rates.get(name))[name].values()
            rows[name] = outputs[name].detach().requires_grad_()
        return Lookup(ids, rows, rates, outputs)

    def update(self, lookup: Lookup) -> None:
        self._copied.update(lookup)
        for name, output in lookup.outputs.items():
            if name in lookup.rates:
                output.backward(lookup.rows[name].grad)

    def weights(self) -> dict[str, Pieces]:
        return {name: own for holder in self._holders for name, own in holder.weights().items()}

    def optimizer_state(self) -> dict[str, Pieces]:
        return {name: own for holder in self._holders for name, own in holder.optimizer_state().items()}

    def plan(self) -> list[Shard]:
        return [line for holder in self._holders for line in holder.plan()]

    @property
    def _holders(self) -> list[LocalTables | Collection]:
        return [self._copied, *self._collections.values()]


def _key(spec: TableSpec) -> str:
    return f"{'embedding_bags' if spec.features else 'embeddings'}.{spec.name}.weight"


def _pieces(sharded: Any) -> Pieces:
    held = {tuple(shard.metadata.shard_offsets): shard.tensor.detach() for shard in sharded.local_shards()}
    return Pieces(
        tuple(sharded.metadata().size), {offsets: piece for offsets, piece in held.items() if piece.numel()}
    )
