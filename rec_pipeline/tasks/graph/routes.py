"""Serving a graph's nearest neighbours."""

from typing import Annotated

import numpy as np
import pyarrow as pa
import torch
from fastapi import FastAPI, HTTPException, Query
from pydantic import BaseModel, Field

from rec_pipeline.config.operations import FaissSearch, ServeSettings
from rec_pipeline.config.project import Project
from rec_pipeline.data.users import UserSet
from rec_pipeline.serving.reloading import ModelReloader
from rec_pipeline.serving.rules import Rules, rules_state
from rec_pipeline.serving.search import build_search, recall
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.graph.neighbours import Nodes, choose_type, listed_nodes

_RECALL_NODES = 200


class Neighbour(BaseModel):
    node_id: str
    rank: int = Field(description="From 1.")
    score: float = Field(description="The cosine of the two vectors.")


class Neighbours(BaseModel):
    version: str = Field(description="Of the bundle that answered.")
    node_type: str
    neighbours: list[Neighbour]


class GraphService:
    def __init__(self, artifact: Artifact, excluded: UserSet, settings: ServeSettings) -> None:
        self.artifact, self.search_recall = artifact, 1.0
        self._nodes = {
            kind: Nodes(kind, *own, torch.device("cpu"))
            for kind, own in listed_nodes(artifact, excluded).items()
        }
        units = {kind: nodes.units.numpy() for kind, nodes in self._nodes.items()}
        self._searches = {kind: build_search(own, settings.search) for kind, own in units.items()}
        if isinstance(settings.search, FaissSearch):
            samples = {kind: own[:: -(-len(own) // _RECALL_NODES)] for kind, own in units.items()}
            self.search_recall = min(
                recall(self._searches[kind], units[kind], samples[kind]) for kind in units
            )

    def neighbours(self, node_id: str, node_type: str | None, k: int) -> Neighbours | None:
        """None for a node that the graph does not have."""
        nodes = self._nodes[choose_type(list(self._nodes), node_type)]
        if (number := int(nodes.vocabulary.numbers(pa.array([node_id]))[0])) < 0:
            return None
        rows, scores = self._searches[nodes.kind](nodes.units[number].numpy(), k + 1)
        others = np.flatnonzero(rows != number)[:k]
        found = zip(nodes.vocabulary.ids.take(rows[others]).to_pylist(), scores[others].tolist(), strict=True)
        listed = [
            Neighbour(node_id=own, rank=rank, score=score) for rank, (own, score) in enumerate(found, 1)
        ]
        return Neighbours(version=self.artifact.version, node_type=nodes.kind, neighbours=listed)


def load(store: Store, bundle: Artifact, project: Project) -> GraphService:
    return GraphService(bundle, Rules.in_force(store, project).excluded, project.serve)


def watched(store: Store, project: Project) -> object:
    return rules_state(store, project)


def add_routes(app: FastAPI, reloader: ModelReloader[GraphService], settings: ServeSettings) -> None:
    default_k = min(reloader.project.recommend.k, settings.max_k)

    @app.get(
        "/nodes/{node_id:path}/neighbours", responses={404: {"description": "The graph does not have it."}}
    )
    async def neighbours(
        node_id: str,
        k: Annotated[int, Query(ge=1, le=settings.max_k, description="How many.")] = default_k,
        node_type: Annotated[str | None, Query(description="Needed where the graph has several.")] = None,
    ) -> Neighbours:
        """The nodes of the same type whose vectors have the highest cosine with this one's."""
        if not (found := reloader.service.neighbours(node_id, node_type, k)):
            raise HTTPException(404, "The graph does not have this node.")
        return found
