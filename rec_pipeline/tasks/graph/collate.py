"""From a rank's share of a batch of edges to its training step."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from rec_pipeline.config.train import TrainSettings
from rec_pipeline.data.records.rows import Rows
from rec_pipeline.data.stream import GlobalBatch
from rec_pipeline.tasks.graph.edges import EdgeEncoder, is_known
from rec_pipeline.tasks.graph.model import Edges, Queries
from rec_pipeline.tasks.graph.spec import GraphSpec
from rec_pipeline.training.batch import Batch, Step


@dataclass(frozen=True)
class _Draw:
    """The negatives for one side and node type. Nodes are numbered consecutively across all types."""

    side: int
    kind: int
    keys: np.ndarray
    """Sorted node numbers or, for in-batch negatives, `relation * nodes + node`."""
    log_q: float


class Collate:
    """Builds a step. Negatives depend only on the seed and the position, not on the number of ranks."""

    def __init__(self, spec: GraphSpec, encoder: EdgeEncoder, train: TrainSettings) -> None:
        self._settings, self._tables, self._encoder = spec.model, list(spec.tables.values()), encoder
        self._train = train
        self._firsts = np.cumsum([0, *map(len, encoder.nodes)])
        self._nodes = int(self._firsts[-1])
        self._stride = self._nodes * (self._settings.sampling == "in_batch")

    def __call__(self, edges: Rows, whole: GlobalBatch[Rows]) -> Step:
        relations, ends, keys = self._numbered(edges)
        theirs, _, common = (relations, ends, keys) if whole.common is None else self._numbered(whole.common)
        random = np.random.default_rng([self._train.seed, whole.epoch, whole.batch])
        draws = [
            self._draw(side, kind, common[self._encoder.types[theirs, side] == kind, side], random)
            for side in (0, 1)
            for kind in np.unique(self._encoder.types[:, side]).tolist()
        ]
        bounds = np.arange(self._train.accumulation + 1) * len(ends) // self._train.accumulation
        used = np.unique(np.concatenate([ends.ravel(), *(draw.keys % self._nodes for draw in draws)]))
        parts: list[Batch] = [
            Edges(
                torch.from_numpy(relations[own]),
                torch.from_numpy(used.searchsorted(ends[own])),
                [self._queries(draw, relations[own], keys[own, draw.side], used) for draw in draws],
            )
            for own in map(slice, bounds[:-1], bounds[1:])
        ]
        by_table = zip(
            self._tables, np.split(used, used.searchsorted(self._firsts[1:-1])), self._firsts, strict=False
        )
        return Step({name: torch.from_numpy(own - first) for name, own, first in by_table}, parts, len(ends))

    def _numbered(self, edges: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The edges' relations, and the node numbers and `_Draw.keys` of their ends."""
        known = np.flatnonzero(is_known(edges))  # A catch-up passes over the edges of new relations.
        relations = edges["relation"][known]
        ends = edges["ends"][known] + self._firsts[self._encoder.types[relations]]
        return relations, ends, ends + self._stride * relations[:, None]

    def _draw(self, side: int, kind: int, keys: np.ndarray, random: np.random.Generator) -> _Draw:
        first, size, count = self._firsts[kind], len(self._encoder.nodes[kind]), self._settings.negatives
        if self._settings.sampling == "in_batch":
            distinct = np.unique(keys)
            return _Draw(side, kind, np.sort(random.permutation(distinct)[:count]), 0.0)
        if self._settings.sampling == "all" or count >= size:
            return _Draw(side, kind, first + np.arange(size), 0.0)
        drawn = random.choice(size, count, replace=False, shuffle=False)
        return _Draw(side, kind, first + np.sort(drawn), math.log(count / size))

    def _queries(self, draw: _Draw, relations: np.ndarray, keys: np.ndarray, used: np.ndarray) -> Queries:
        edges = np.flatnonzero(self._encoder.types[relations, draw.side] == draw.kind)
        places = draw.keys.searchsorted(keys[edges])
        clashes = np.where(np.append(draw.keys, -1)[places] == keys[edges], places, len(draw.keys))
        arrays = (edges, used.searchsorted(draw.keys % self._nodes), clashes)
        own, candidates, clashing = map(torch.from_numpy, arrays)
        only_for = torch.from_numpy(draw.keys // self._nodes) if self._stride else None
        distinct = np.flatnonzero(np.bincount(relations[edges]))
        present, among = map(torch.from_numpy, (distinct, distinct.searchsorted(relations[edges])))
        return Queries(draw.side, own, candidates, clashing, only_for, present, among, draw.log_q)
