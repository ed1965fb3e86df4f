"""Turns event logs in a bucket into a promoted, servable recommender.

The names here are the library's public interface. All other modules can change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from rec_pipeline.errors import InputError, PipelineError

if TYPE_CHECKING:
    from rec_pipeline.tasks.graph.embeddings import GraphEmbeddings
    from rec_pipeline.tasks.ranking.ranker import Ranker
    from rec_pipeline.tasks.recommend.recommender import Recommender

__all__ = ["GraphEmbeddings", "InputError", "PipelineError", "Ranker", "Recommender"]

_MODULES = {
    "GraphEmbeddings": "graph.embeddings",
    "Ranker": "ranking.ranker",
    "Recommender": "recommend.recommender",
}


def __getattr__(name: str) -> object:
    """The models bring torch with them, which the command line and Dagster's definitions do without."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.tasks.{_MODULES[name]}"), name)
