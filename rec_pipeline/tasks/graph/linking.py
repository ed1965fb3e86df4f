"""Filtered ranks of edges among all nodes of the type, for validation and for the test."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from rec_pipeline.data.records.rows import Rows
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.evaluation.baselines import Popularity
from rec_pipeline.evaluation.ranking import rank_catalogue
from rec_pipeline.tasks.graph.edges import EdgeEncoder, is_known
from rec_pipeline.tasks.graph.model import GraphModel

Read = Callable[[int, Tensor], Tensor]
"""Looks up vectors, given a node type's number and rows of its table."""


class TrueEdges:
    """The known edges that share a relation and a node with held-out ones. Filtered ranks skip them."""

    def __init__(self, encoder: EdgeEncoder, asked: Rows, edges: Iterable[pa.Table]) -> None:
        wanted = [np.unique(_query_keys(asked, side)) for side in (0, 1)]
        found = [[np.zeros((0, 2), np.int64)] for _ in wanted]
        for rows in map(encoder.encode, edges if len(asked) else ()):
            for side, own in enumerate(found):
                keys = _query_keys(rows, side)
                hits = is_known(rows) & (
                    wanted[side].take(wanted[side].searchsorted(keys), mode="clip") == keys
                )
                own.append(np.column_stack([keys[hits], rows["ends"][hits, side]]))
        self._pairs = [np.unique(np.concatenate(own), axis=0).T.copy() for own in found]

    def others(self, asked: Rows, side: int) -> Sequences:
        """For each edge, the other nodes that are known to be true at that side."""
        (keys, answers), wanted = self._pairs[side], _query_keys(asked, side)
        starts, stops = keys.searchsorted(wanted), keys.searchsorted(wanted, "right")
        offsets = np.append(0, (stops - starts).cumsum())
        nodes = answers[np.repeat(starts - offsets[:-1], stops - starts) + np.arange(offsets[-1])]
        everyone = Sequences(np.arange(len(asked)), offsets, nodes, nodes)
        return everyone.where(nodes != np.repeat(asked["ends"][:, side], stops - starts))


class LinkPredictor:
    """Link prediction. `ranks` calls `read` equally often on every rank, so `read` may be a collective."""

    def __init__(self, model: GraphModel, encoder: EdgeEncoder, read: Read, device: torch.device) -> None:
        self._model, self._encoder, self._read, self._device = model, encoder, read, device

    @torch.no_grad()
    def ranks(self, edges: Rows, true: TrueEdges) -> np.ndarray:
        """`[edges, 2]`: the source's and the destination's rank. Infinite for an unknown node."""
        ranks = np.full((len(edges), 2), np.inf)
        for side, relation, numbers in self._groups(edges):
            own, (given, wanted) = (
                edges.take(numbers),
                self._encoder.types[relation, [1 - side, side]].tolist(),
            )
            vectors = self._read(given, self._tensor(own["ends"][:, 1 - side]))
            ranks[numbers, side] = rank_catalogue(
                self._model.as_queries(side, self._tensor(own["relation"]), vectors),
                partial(self._candidates, side, relation, wanted),
                len(self._encoder.nodes[wanted]),
                barred=true.others(own, side),
                targets=own["ends"][:, side],
            ).ranks
        return ranks

    def baselines(self, edges: Rows, true: TrueEdges) -> tuple[np.ndarray, np.ndarray]:
        """Two `[edges, 2]` arrays: the number of candidates, and the true node's rank by degree."""
        choices, popular = np.full((2, len(edges), 2), np.inf)
        for side in (0, 1):
            for kind, numbers in self._encoder.by_type(
                np.where(is_known(edges), edges["relation"], -1), side
            ):
                own, degrees = edges.take(numbers), self._encoder.degrees[kind]
                barred = true.others(own, side)
                choices[numbers, side] = len(degrees) - barred.lengths
                popular[numbers, side] = Popularity(degrees).ranks(own["ends"][:, side], barred)
        return choices, popular

    def _groups(self, edges: Rows) -> Iterator[tuple[int, int, np.ndarray]]:
        """Groups edges that share their candidates. Yields the side, one relation and the edges' numbers."""
        types = self._encoder.types
        for side in (0, 1):
            leaders = np.arange(len(types))
            if not self._model.depends_on_relation(side):
                _, firsts, places = np.unique(types, axis=0, return_index=True, return_inverse=True)
                leaders = firsts[places]
            of_edges = np.where(is_known(edges), leaders[edges["relation"]], -1)
            for leader in np.unique(leaders).tolist():
                yield side, leader, np.flatnonzero(of_edges == leader)

    def _candidates(self, side: int, relation: int, kind: int, rows: Tensor) -> Tensor:
        return self._model.as_candidates(side, relation, self._read(kind, rows))

    def _tensor(self, numbers: np.ndarray) -> Tensor:
        return torch.tensor(numbers, dtype=torch.int64, device=self._device)


def _query_keys(edges: Rows, side: int) -> np.ndarray:
    """One integer key for each edge's query: its relation and its node at the other side."""
    return edges["relation"] << 40 | edges["ends"][:, 1 - side]
