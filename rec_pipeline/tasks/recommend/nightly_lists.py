"""The published lists as a server's memory of its own answers. A blend takes milliseconds for each."""

import pyarrow as pa

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.current import list_parts, published
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.blend import Blend
from rec_pipeline.tasks.recommend.bundle import Bundle, Night


def nightly_lists(
    store: Store, bundle: Bundle, night: Night, rules: Rules, user_ids: pa.Array
) -> Ranking | None:
    """These users' published lists, if the bundle is a blend and would give them exactly those."""
    lists = store.find("recommendations", published(store).get("version", "none"))
    if not (lists and isinstance(bundle.policy.source, Blend) and _agree(lists, bundle, night, rules)):
        return None
    found = Ranking.empty(len(user_ids), min(lists.settings["k"], len(bundle.items)))
    for name in lists.names("part-"):
        part = read_parquet(lists, name)
        rows = numbers_in(part["user_id"], user_ids)
        part, rows = part.filter(rows >= 0), rows[rows >= 0]
        places = part["rank"].to_numpy() - 1
        found.items[rows, places] = numbers_in(part["item_id"], bundle.policy.item_ids)
        found.scores[rows, places] = part["score"].to_numpy()
    return found


def _agree(lists: Artifact, bundle: Bundle, night: Night, rules: Rules) -> bool:
    theirs, ranker = Rules.of_lists(lists), bundle.reranker
    if ranker and not lists.settings["k"] <= ranker.candidates == lists.settings.get("rerank", {}).get(
        "candidates"
    ):
        return False
    if lists.settings.get("holdout", 0) != bundle.policy.holdout or "for_you" not in list_parts(lists):
        return False
    ours = {
        "bundle": bundle.artifact.version,
        "dataset": night.dataset.version,
        "sources": night.sources and night.sources.version,
        "ranker": ranker and ranker.version,
    }
    same_inputs = all(lists.inputs.get(role) == version for role, version in ours.items())
    return same_inputs and (theirs.allowed_items, theirs.blocked_items) == (
        rules.allowed_items,
        rules.blocked_items,
    )
