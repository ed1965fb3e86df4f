"""Which files in a store belong to rec-pipeline. Users may keep their own there too, as the demo does."""

import re

KINDS = (
    *(
        "outcomes",
        "recommendations",
        "bundle",
        "refit",
        "report",
        "reranking",
        "evaluation",
        "blend",
        "sources",
    ),
    *("item_embeddings", "checkpoint", "increment", "parent", "item_features", "dataset", "events", "source"),
)
"""The kinds of artifact that can be removed, each listed before its inputs. Verdicts are never removed."""

_VERSION_FOLDER = re.compile(f"(work/)?({'|'.join(KINDS)})/[0-9a-f]{{16}}(?=/)")


def version_folder(name: str) -> str | None:
    """`KIND/VERSION` or `work/KIND/VERSION`, if a name within the store lies in such a folder."""
    return found[0] if (found := _VERSION_FOLDER.match(name)) else None
