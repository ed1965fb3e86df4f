"""Turns event logs in a bucket into a promoted, servable recommender.

The names here, in `plugins` and in `testing` are public. All others can change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from rec_pipeline.errors import InputError, PipelineError

if TYPE_CHECKING:
    from rec_pipeline.notebook.fitting import fit
    from rec_pipeline.tasks.graph.embeddings import GraphEmbeddings
    from rec_pipeline.tasks.ranking.ranker import Ranker
    from rec_pipeline.tasks.recommend.model_evaluation import Evaluation
    from rec_pipeline.tasks.recommend.recommender import Recommender

__all__ = ["Evaluation", "GraphEmbeddings", "InputError", "PipelineError", "Ranker", "Recommender", "fit"]

_MODULES = {
    "Evaluation": "tasks.recommend.model_evaluation",
    "GraphEmbeddings": "tasks.graph.embeddings",
    "Ranker": "tasks.ranking.ranker",
    "Recommender": "tasks.recommend.recommender",
    "fit": "notebook.fitting",
}


def __getattr__(name: str) -> object:
    """The models bring torch with them, which the command line and Dagster's definitions do without."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
