"""Which files of a store are ours. Users keep files of their own there too, as the demo does."""

import re

KINDS = (
    *("recommendations", "bundle", "refit", "report", "reranking", "evaluation", "item_embeddings"),
    *("checkpoint", "increment", "parent", "item_features", "dataset", "events", "source"),
)
"""Of artifacts that can be removed, each before those that it is made from. Verdicts stay for ever."""

_VERSION_FOLDER = re.compile(f"(work/)?({'|'.join(KINDS)})/[0-9a-f]{{16}}(?=/)")


def version_folder(name: str) -> str | None:
    """`KIND/VERSION` or `work/KIND/VERSION`, if a name within the store lies in such a folder."""
    return found[0] if (found := _VERSION_FOLDER.match(name)) else None
