"""Turns event logs in a bucket into a promoted, servable recommender.

The names here are the library's public interface. All other modules can change between releases.
"""

from typing import TYPE_CHECKING

from rec_pipeline.errors import InputError, PipelineError

if TYPE_CHECKING:
    from rec_pipeline.serving.recommender import Recommender

__all__ = ["InputError", "PipelineError", "Recommender"]


def __getattr__(name: str) -> object:
    """`Recommender` brings torch with it, which the command line and Dagster's definitions do without."""
    if name != "Recommender":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rec_pipeline.serving.recommender import Recommender

    return Recommender
