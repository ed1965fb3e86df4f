"""A graph's nodes, and the nearest ones of each: those of its own type with the highest cosine."""

import numpy as np
import pyarrow as pa
import torch
from torch.nn.functional import normalize

from rec_pipeline.data.reading.table import flags
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.users import UserSet
from rec_pipeline.errors import RequestError
from rec_pipeline.evaluation.ranking import rank_catalogue
from rec_pipeline.lifecycle.facts import NodeEmbeddingFacts
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tables.stored import EMBEDDINGS, vectors_of
from rec_pipeline.tasks.graph.facts import GraphBundleFacts
from rec_pipeline.tasks.graph.reader import EDGE_USERS

NEIGHBOURS = pa.schema(
    {
        "node_type": pa.string(),
        "node_id": pa.string(),
        "neighbour_id": pa.string(),
        "rank": pa.int64(),
        "score": pa.float32(),
    }
)


def read_nodes(artifact: Artifact) -> dict[str, tuple[pa.Array, np.ndarray]]:
    """By type, the ids and vectors of a bundle or of `item_embeddings`."""
    facts = GraphBundleFacts.of(artifact) if artifact.kind == "bundle" else NodeEmbeddingFacts.of(artifact)
    table, nodes, first = read_parquet(artifact, EMBEDDINGS), {}, 0
    for kind, count in facts.nodes.items():
        own, first = table.slice(first, count), first + count
        nodes[kind] = own["node_id"].combine_chunks(), vectors_of(own)
    return nodes


def listed_nodes(bundle: Artifact, excluded: UserSet) -> dict[str, tuple[pa.Array, np.ndarray]]:
    """Like `read_nodes`, without excluded users and erased ones, whose ids are null."""
    nodes = read_nodes(bundle)
    for kind in nodes.keys() & EDGE_USERS.node_types:
        ids, vectors = nodes[kind]
        if (hidden := flags(ids.is_null()) | excluded.among(ids)).any():
            nodes[kind] = ids.filter(~hidden), vectors[~hidden]
    return nodes


def choose_type(kinds: list[str], wanted: str | None) -> str:
    if wanted in kinds or (wanted is None and len(kinds) == 1):
        return wanted or kinds[0]
    raise RequestError(f"Name one of the graph's node types: {', '.join(kinds)}.")


class Nodes:
    """The nodes of one type, with their vectors normalized to length 1."""

    def __init__(self, kind: str, ids: pa.Array, vectors: np.ndarray, device: torch.device) -> None:
        self.kind, self.vocabulary = kind, Vocabulary(ids)
        self.units = normalize(torch.tensor(vectors, device=device))

    def nearest(self, numbers: np.ndarray, k: int) -> pa.Table:
        """Up to `k` rows of `NEIGHBOURS` for each of these nodes."""
        themselves = Sequences(numbers, np.arange(len(numbers) + 1), numbers, numbers)
        ids = self.vocabulary.ids
        queries = self.units[torch.from_numpy(numbers)]
        found = rank_catalogue(
            queries, self.units.__getitem__, len(ids), barred=themselves, k=min(k, len(ids))
        )
        rows, places = np.nonzero(found.items >= 0)
        columns = [
            ids.take(numbers[rows]),
            ids.take(found.items[rows, places]),
            places + 1,
            found.scores[rows, places],
        ]
        return pa.table([pa.repeat(self.kind, len(rows)), *columns], schema=NEIGHBOURS)
