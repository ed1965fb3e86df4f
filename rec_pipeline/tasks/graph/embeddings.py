"""The Python API of a graph model. It imports neither Dagster nor TorchRec."""

import os
from collections.abc import Iterable

import pandas as pd
import torch

from rec_pipeline.config.tasks import GRAPH
from rec_pipeline.data.users import UserSet
from rec_pipeline.errors import RequestError
from rec_pipeline.serving.frames import as_count, as_ids
from rec_pipeline.serving.opening import open_bundle
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.graph.neighbours import Nodes, choose_type, listed_nodes


class GraphEmbeddings:
    """A promoted graph model, ready to use. A `node_type` is needed only where the graph has several."""

    def __init__(self, bundle: Artifact, device: torch.device) -> None:
        self.version, self._stored = bundle.version, listed_nodes(bundle, UserSet())
        self._nodes = {kind: Nodes(kind, *own, device) for kind, own in self._stored.items()}

    @classmethod
    def load(cls, uri: str | os.PathLike[str], device: str = "cpu") -> "GraphEmbeddings":
        """Reads a bundle, from a folder or from `gs://`, and checks its files against their checksums."""
        return cls(open_bundle(uri, GRAPH), torch.device(device))

    def vectors(self, node_type: str | None = None) -> pd.DataFrame:
        """A row for each node, indexed by its id."""
        ids, vectors = self._stored[choose_type(list(self._stored), node_type)]
        return pd.DataFrame(vectors, index=pd.Index(ids.to_pandas(), name="node_id"), copy=True)

    def neighbours(
        self, nodes: Iterable[str | int], k: int = 10, node_type: str | None = None
    ) -> pd.DataFrame:
        """For each node the `k` of its type with the highest cosine.

        The columns are `node_type`, `node_id`, `neighbour_id`, `rank` (from 1) and `score`.
        """
        own, ids = self._nodes[choose_type(list(self._nodes), node_type)], as_ids(nodes, "nodes").unique()
        if ((numbers := own.vocabulary.numbers(ids)) < 0).any():
            raise RequestError(f"The graph has no {own.kind} {ids[int(numbers.argmin())].as_py()!r}.")
        return own.nearest(numbers, as_count(k)).to_pandas()
