"""What a graph model is built from."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from rec_pipeline.config.graph import KGESettings
from rec_pipeline.data.records.vocabulary import table_names
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.training.spec import ModelSpec

Relation = tuple[str, str, str]
"""The source's type, the name and the destination's type. All three identify a relation."""


def tables_of(relations: list[Relation]) -> dict[str, str]:
    """Each node type's table name, sorted by type. Types are numbered in that order."""
    return table_names(kind for source, _, destination in relations for kind in (source, destination))


def node_tables(settings: KGESettings, nodes: Mapping[str, int]) -> list[TableSpec]:
    """One table for each node type. `nodes` gives each type's number of nodes."""
    tables = table_names(nodes).items()
    return [TableSpec(table, nodes[kind], settings.width, settings.deviation) for kind, table in tables]


class GraphSpec(ModelSpec):
    model: KGESettings
    relations: list[Relation]

    @cached_property
    def tables(self) -> dict[str, str]:
        return tables_of(self.relations)

    @cached_property
    def types(self) -> list[tuple[int, int]]:
        """For each relation, the numbers of its source's type and its destination's."""
        numbers = {kind: number for number, kind in enumerate(self.tables)}
        return [(numbers[source], numbers[destination]) for source, _, destination in self.relations]

    @property
    def shape(self) -> dict[str, Any]:
        learned = {"kind", "width", "operator", "destination_operator", "similarity", "reciprocal"}
        return self.model_dump(mode="json", include={"model": learned, "relations": True})
