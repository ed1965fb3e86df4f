"""The relations of a graph model, its scores and its losses. The nodes' vectors are in tables.

Each edge gives two queries: one for its source (side 0), and one for its destination (side 1).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad, softplus

from rec_pipeline.tables.base import Lookup
from rec_pipeline.tasks.graph.operators import OPERATORS, Operator
from rec_pipeline.tasks.graph.spec import GraphSpec
from rec_pipeline.training.batch import Batch
from rec_pipeline.training.layers import restore
from rec_pipeline.training.losses import LossInputs, softmax_loss

_TINY = 1e-12


@dataclass
class Queries(Batch):
    """`n` edges whose node at one side, of one type, competes with `m` candidates. All are int64."""

    side: int
    edges: Tensor
    """`[n]`: the edges' indices in the micro-batch."""
    candidates: Tensor
    """`[m]`."""
    clashes: Tensor
    """`[n]`: the candidate that is the edge's own node, or `m` if none is."""
    only_for: Tensor | None
    """`[m]`: for in-batch negatives, the one relation for which each candidate is a negative."""
    relations: Tensor
    """The distinct relations of these edges."""
    relation_places: Tensor
    """`[n]`: each edge's among those."""
    log_q: float
    """The logarithm of a candidate's chance to be drawn."""


@dataclass
class Edges(Batch):
    """A micro-batch of edges. Nodes are indices into the step's looked-up rows, table after table."""

    relations: Tensor
    ends: Tensor
    """`[edges, 2]`."""
    queries: list[Queries]


@dataclass(frozen=True)
class Bound:
    """An operator with the weights of one direction."""

    operator: Operator
    weights: Tensor
    first: int
    """The row of the first relation."""

    def apply(self, relations: Tensor, vectors: Tensor) -> Tensor:
        return self.operator.apply(self.weights, relations + self.first, vectors)

    def transposed(self, relations: Tensor, queries: Tensor) -> tuple[Tensor, Tensor | float]:
        return self.operator.transposed(self.weights, relations + self.first, queries)

    @property
    def is_identity(self) -> bool:
        return not len(self.weights)


class GraphModel(nn.Module):
    def __init__(self, spec: GraphSpec) -> None:
        super().__init__()
        self.settings, self._tables = spec.model, list(spec.tables.values())
        self._relations = len(spec.relations)
        self._operators = {
            "source": OPERATORS[self.settings.operator],
            "destination": OPERATORS[self.settings.destination_operator],
        }
        rows = self._relations * (1 + self.settings.reciprocal)
        for end, operator in self._operators.items():  # Direct parameters, so that ZeRO-3 gathers them.
            weights = operator.first_weights(rows, self.settings.width)
            self.register_parameter(end, None if weights is None else nn.Parameter(weights))

    @classmethod
    def restored(cls, spec: GraphSpec, weights: Mapping[str, Tensor], device: torch.device) -> Self:
        return restore(lambda: cls(spec), weights, device)

    def operators(self, side: int) -> tuple[Bound, Bound]:
        """The operators for the given node and for the node that is predicted."""
        turned = side == 0 and self.settings.reciprocal
        source, destination = (
            Bound(
                operator,
                torch.empty(0) if (own := getattr(self, end)) is None else own,
                self._relations * turned,
            )
            for end, operator in self._operators.items()
        )
        return (source, destination) if side == 1 or turned else (destination, source)

    def forward(self, batch: Edges, lookup: Lookup) -> tuple[Tensor, list[LossInputs]]:
        """An edge's loss is the mean over its two sides."""
        tables = [lookup.rows[table] for table in self._tables]
        nodes = torch.cat(tables) if len(tables) > 1 else tables[0]
        softmax_inputs: list[LossInputs] = []
        ends = [nodes.index_select(0, own) for own in batch.ends.unbind(1)]
        loss = self._penalty(batch.relations, ends)
        for asked in batch.queries:
            relations, given, wanted = (
                own if len(asked.edges) == len(own) else own.index_select(0, asked.edges)
                for own in (batch.relations, ends[1 - asked.side], ends[asked.side])
            )
            candidates = nodes.index_select(0, asked.candidates)
            loss = loss + self._loss(asked, relations, given, wanted, candidates, softmax_inputs) / 2
        return loss, softmax_inputs

    def _loss(
        self,
        asked: Queries,
        relations: Tensor,
        given: Tensor,
        wanted: Tensor,
        candidates: Tensor,
        softmax_inputs: list[LossInputs],
    ) -> Tensor:
        settings, (first, second) = self.settings, self.operators(asked.side)
        with torch.autocast(given.device.type, enabled=False):
            queries = first.apply(relations, given)
            plain, shifts = second.transposed(relations, queries)
        if settings.similarity == "dot" and settings.loss == "softmax" and asked.only_for is None:
            # A shift is the same for all of a row's scores, so the softmax does not see it.
            real = torch.ones_like(relations, dtype=torch.bool)
            softmax_inputs.append(
                LossInputs(plain * settings.scale, wanted, candidates, asked.clashes, real, asked.log_q)
            )
            return softmax_loss(softmax_inputs[-1])
        # A distance is a small difference of products, which bf16 would lose.
        with torch.autocast(given.device.type, enabled=False):
            targets = second.apply(relations, wanted)
            positives = self._scores(
                (queries * targets).sum(1), queries.square().sum(1), targets.square().sum(1)
            )
            products = plain @ candidates.T + (shifts[:, None] if isinstance(shifts, Tensor) else 0)
            squares = None if settings.similarity == "dot" else _squares(second, asked, candidates)
            negatives = self._scores(products, queries.square().sum(1, keepdim=True), squares)
        counts = torch.arange(len(candidates), device=given.device) != asked.clashes[:, None]
        if asked.only_for is not None:
            counts &= asked.only_for == relations[:, None]
        if settings.loss == "softmax":
            logits = torch.cat(
                [positives[:, None] + asked.log_q, negatives.masked_fill(~counts, -torch.inf)], 1
            )
            return -logits.log_softmax(1)[:, 0].sum()
        shares = counts / counts.sum(1, keepdim=True).clamp_min(1)
        if settings.loss == "bpr":
            return (softplus(negatives - positives[:, None]) * shares).sum()
        return softplus(-positives).sum() + (softplus(negatives) * shares).sum()

    def _scores(self, products: Tensor, query_squares: Tensor, node_squares: Tensor | None) -> Tensor:
        """Scores from the dot products of two sets of vectors and their squared lengths."""
        if node_squares is not None and self.settings.similarity == "cosine":
            products = products * (query_squares + _TINY).rsqrt() * (node_squares + _TINY).rsqrt()
        elif node_squares is not None and self.settings.similarity == "distance":
            products = -(query_squares - 2 * products + node_squares).clamp_min(_TINY).sqrt()
        return products * self.settings.scale + self.settings.margin

    def _penalty(self, relations: Tensor, ends: list[Tensor]) -> Tensor:
        """The N3 penalty. The nodes' components count as complex if an operator is complex."""
        kinds = (self.settings.operator, self.settings.destination_operator)
        of_nodes = OPERATORS["complex" if "complex" in kinds else "identity"]
        if not self.settings.n3:
            return ends[0].new_zeros(())
        total = sum(of_nodes.cubes(own).sum() for own in ends)
        for bound in (bound for side in (0, 1) for bound in self.operators(side) if not bound.is_identity):
            total = (
                total + bound.operator.cubes(bound.weights).index_select(0, relations + bound.first).sum() / 2
            )
        return self.settings.n3 * torch.as_tensor(total)

    def as_queries(self, side: int, relations: Tensor, given: Tensor) -> Tensor:
        """With `as_candidates`, vectors whose dot products order the nodes as the scores do."""
        first, second = self.operators(side)
        queries = first.apply(relations, given)
        if self.settings.similarity == "dot":
            return second.transposed(relations, queries)[0]
        return pad(queries, (0, 1), value=-0.5) if self.settings.similarity == "distance" else queries

    def depends_on_relation(self, side: int) -> bool:
        """Whether the result of `as_candidates` depends on the relation."""
        return self.settings.similarity != "dot" and not self.operators(side)[1].is_identity

    def as_candidates(self, side: int, relation: int, nodes: Tensor) -> Tensor:
        if self.settings.similarity == "dot":
            return nodes
        nodes = self.operators(side)[1].apply(torch.full((len(nodes),), relation, device=nodes.device), nodes)
        if self.settings.similarity == "cosine":
            return normalize(nodes)
        return torch.cat([nodes, nodes.square().sum(1, keepdim=True)], 1)


def _squares(operator: Bound, asked: Queries, candidates: Tensor) -> Tensor:
    """The candidates' squared lengths under each row's relation, as `[n, m]` or the same for all as `[m]`."""
    if operator.is_identity or not len(asked.edges):
        return candidates.square().sum(1)
    by_relation = [
        operator.apply(one.expand(len(candidates)), candidates).square().sum(1) for one in asked.relations
    ]
    return torch.stack(by_relation).index_select(0, asked.relation_places)
