"""Counting a graph's nodes and relations, and numbering edges by them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.records.dataset import FeatureStats
from rec_pipeline.data.records.rows import Rows
from rec_pipeline.data.records.vocabulary import Counts, Vocabulary
from rec_pipeline.errors import InputError
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.tables.stored import ids_name
from rec_pipeline.tasks.graph.facts import EdgeDatasetFacts
from rec_pipeline.tasks.graph.reader import ITEM, USER
from rec_pipeline.tasks.graph.spec import GraphSpec, Relation, tables_of

ENDS = ("source", "destination")

_RELATION = ["source_type", "relation", "destination_type"]
_MOST_TYPES = 256
_MOST_RELATIONS = 100_000


def relation_numbers(edges: pa.Table, relations: list[Relation]) -> np.ndarray:
    """Each edge's index in `relations`, or -1."""
    encoded = [edges[name].combine_chunks().dictionary_encode() for name in _RELATION]
    sizes = [max(len(column.dictionary), 1) for column in encoded]
    codes = np.ravel_multi_index([column.indices.to_numpy() for column in encoded], sizes)
    distinct, places = np.unique(codes, return_inverse=True)
    parts = np.unravel_index(distinct, sizes)
    named = zip(
        *(own.dictionary.take(part).to_pylist() for own, part in zip(encoded, parts, strict=True)),
        strict=True,
    )
    numbers = {relation: number for number, relation in enumerate(relations)}
    return np.array([numbers.get(relation, -1) for relation in named], np.int64)[places]


class EdgeStats(FeatureStats):
    dataset_facts = EdgeDatasetFacts

    def __init__(self, relations: list[Relation] | None = None) -> None:
        """If `relations` is given, edges of other relations are ignored."""
        self._fixed = relations
        self._relations: set[Relation] = set(relations or ())
        self._nodes: dict[str, Counts] = defaultdict(Counts)

    def add(self, rows: pa.Table) -> None:
        if self._fixed:
            rows = rows.filter(relation_numbers(rows, self._fixed) >= 0)
        found = rows.group_by(_RELATION).aggregate([])
        self._relations.update(zip(*(found[name].to_pylist() for name in _RELATION), strict=True))
        kinds = {kind for source, _, destination in self._relations for kind in (source, destination)}
        if len(kinds) > _MOST_TYPES or len(self._relations) > _MOST_RELATIONS:
            raise InputError(
                f"The graph has more than {_MOST_TYPES} node types or {_MOST_RELATIONS:,} relations. "
                "Check that the columns under `edges` hold what their names say."
            )
        for end in ENDS:
            for kind in found[f"{end}_type"].unique().to_pylist():
                self._nodes[kind].add(rows[end].filter(pc.equal(rows[f"{end}_type"], kind)))

    def write(self, draft: Draft) -> dict[str, Any]:
        relations, sizes = sorted(self._relations), {}
        for kind, table in tables_of(relations).items():
            counts = self._nodes[kind].table()
            nodes = {"node_id": counts["id"], "edges": counts["count"], "trained": np.ones(len(counts), bool)}
            write_parquet(draft, ids_name(table), pa.table(nodes))
            sizes[kind] = len(counts)
        return {
            "users": sizes.get(USER, 0),
            "items": sizes.get(ITEM, 0),
            "nodes": sizes,
            "relations": relations,
        }


class EdgeEncoder:
    """Encodes edges as numbers. A node's number is its row in the table of its type."""

    def __init__(self, spec: GraphSpec, with_stats: Artifact) -> None:
        """`with_stats` is a dataset, an increment or a checkpoint."""
        self._relations, self.types = spec.relations, np.array(spec.types)
        """`[relations, 2]`: the number of the node type at each end."""
        tables = [read_parquet(with_stats, ids_name(table)) for table in spec.tables.values()]
        self.nodes = [Vocabulary(table["node_id"]) for table in tables]
        self.degrees = [table["edges"].to_numpy() for table in tables]

    def encode(self, edges: pa.Table) -> Rows:
        """`relation` `[n]` and `ends` `[n, 2]`, with -1 for what the model does not know."""
        relations, ends = relation_numbers(edges, self._relations), np.full((len(edges), 2), -1)
        for side, end in enumerate(ENDS):
            ids = edges[end].combine_chunks()
            for kind, own in self.by_type(relations, side):
                ends[own, side] = self.nodes[kind].numbers(ids if len(own) == len(ids) else ids.take(own))
        return Rows({"relation": relations, "ends": ends})

    def by_type(self, relations: np.ndarray, side: int) -> Iterator[tuple[int, np.ndarray]]:
        """Each node type that these edges have at one end, with the edges' numbers."""
        kinds = np.where(relations >= 0, self.types[relations, side], -1)
        return ((kind, np.flatnonzero(kinds == kind)) for kind in np.unique(kinds[kinds >= 0]).tolist())


def is_known(edges: Rows) -> np.ndarray:
    return edges["ends"].min(1) >= 0
