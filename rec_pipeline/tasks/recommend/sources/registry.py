"""The sources that count, by name: the built-in ones, and those of installed plug-ins."""

import re
from collections.abc import Iterable

from rec_pipeline.config.outputs import SOURCE_NAMES
from rec_pipeline.config.plugins import load_plugin
from rec_pipeline.errors import InputError
from rec_pipeline.tasks.recommend.sources.base import REASONS
from rec_pipeline.tasks.recommend.sources.buy_again import BuyAgain
from rec_pipeline.tasks.recommend.sources.co_occurrence import CoOccurrence
from rec_pipeline.tasks.recommend.sources.content import Content
from rec_pipeline.tasks.recommend.sources.counted import CountedSource
from rec_pipeline.tasks.recommend.sources.ease import Ease
from rec_pipeline.tasks.recommend.sources.together import Together
from rec_pipeline.tasks.recommend.sources.trending import Trending

COUNTED: dict[str, type[CountedSource]] = {
    source.name: source for source in (BuyAgain, Trending, CoOccurrence, Ease, Content, Together)
}
_TAKEN = {*REASONS, "popular", "recent_popular", "network", "retriever", "other_time", "champion", "lists"}
_TAKEN |= {"all", "without_validation"}
"""Names that an evaluation or a reason uses for something else."""


def source_class(name: str) -> type[CountedSource]:
    if name in COUNTED:
        return COUNTED[name]
    if name in _TAKEN or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"A source cannot be named {name!r}. Choose an unused name of a-z, 0-9 and _.")
    source = load_plugin("source", name)
    if not issubclass(source, CountedSource) or getattr(source, "name", None) != name:
        raise InputError(
            f"The source {name!r} must be a subclass of rec_pipeline.plugins.source.Source with that `name`."
        )
    return source


def in_order(names: Iterable[str]) -> list[str]:
    """The built-in sources first, so that the order in the settings changes no version."""
    distinct = set(names)
    return [name for name in SOURCE_NAMES if name in distinct] + sorted(distinct - {*SOURCE_NAMES})


def plugin_versions(names: Iterable[str]) -> dict[str, str]:
    """Of those sources that are plug-ins."""
    plugins = sorted(set(names) - {"model", *COUNTED})
    return {name: str(source_class(name).version) for name in plugins}
