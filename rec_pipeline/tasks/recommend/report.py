"""A recommender's sources, slices, popularity bias and sample users."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import pyarrow as pa

from rec_pipeline.data.shards import Shards
from rec_pipeline.data.titles import titles_of
from rec_pipeline.evaluation.metrics import RANKS
from rec_pipeline.reporting.charts import share_chart
from rec_pipeline.reporting.page import render
from rec_pipeline.reporting.subject import NAMES, Subject
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.dataset.held_out import HeldOut
from rec_pipeline.tasks.recommend.facts import RecommenderEvaluationFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.results import HEAD_SHARE, NEW_SHARE, SHORT_HISTORY, Ranks

_SAMPLE_USERS = 6
_SHOWN_ITEMS = 5
_SLICES = {
    "repeats": "Targets that the user had had before",
    "new_to_user": "Targets that were new to the user",
    "short_histories": f"Users with up to {SHORT_HISTORY} earlier events",
    "tail_items": f"Targets outside the {HEAD_SHARE:.0%} most popular items",
    "new_items": f"Targets among the newest {NEW_SHARE:.0%} of the items, or newer still",
    "cold_items": "Targets that the network has not been trained on",
}
_KINDS = {
    "buy_again": "Buy again, on the repeats",
    "new_to_you": "New to you, on the other targets",
    "together": "Together with one item, on the rest of its basket",
}


def render_report(subject: Subject) -> str:
    facts, theirs = RecommenderEvaluationFacts.of(subject.evaluation), subject.champion_evaluation
    by_popularity = {
        NAMES["model"]: facts.by_popularity.listed,
        NAMES["champion"]: RecommenderEvaluationFacts.of(theirs).by_popularity.listed if theirs else [],
        "What users chose": facts.by_popularity.targets,
    }
    fifths = ["top fifth", "second", "third", "fourth", "last fifth"]
    details = {
        "recommender": facts,
        "periods": SequenceDatasetFacts.of(subject.dataset).periods,
        "slices": _SLICES,
        "kinds": _KINDS,
        "sliced": _sliced(subject),
        "popularity": share_chart("Listed items by their popularity", fifths, by_popularity),
        "samples": _samples(subject),
    }
    return render(subject, files(__package__).joinpath("report.html").read_text(), details)


def _sliced(subject: Subject) -> dict[str, dict[str, float]]:
    """NDCG@10 on the model's slices, for the champion too: its own would hold other users."""
    ours = Ranks(read_parquet(subject.evaluation, RANKS))
    ranks = {name: ours.of(name) for name in ours.names}
    if subject.champion_evaluation:
        ranks["champion"] = Ranks(read_parquet(subject.champion_evaluation, RANKS)).of()
    return {
        group: {
            name: own.where(among).per_list("ndcg@10").mean() for name, own in ranks.items() if among.any()
        }
        for group, among in ours.slices().items()
    }


def _samples(subject: Subject) -> list[dict[str, Any]]:
    """The first test lists. A hash orders them, so they are not chosen for their results."""
    shards, ranks = Shards(subject.dataset, "test"), Ranks(read_parquet(subject.evaluation, RANKS))
    held_out = HeldOut.of(shards.read(shards.groups[0]), subject.evaluation.settings["filter_seen"])
    histories = held_out.histories.slice(0, _SAMPLE_USERS).last(_SHOWN_ITEMS)
    item_ids = read_parquet(subject.dataset, "items.parquet", ["item_id"])["item_id"]

    def titled(ids: Sequence[str]) -> list[str]:
        wanted = pa.array(ids, pa.string())
        titles = titles_of(wanted, subject.titles, subject.dataset).to_pylist()
        return [title or item for item, title in zip(ids, titles, strict=True)]

    def sample(number: int) -> dict[str, Any]:
        targets = ranks.table.filter(ranks.lists == number + 1)
        first, best = targets[:1].to_pylist()[0], targets.sort_by("rank")[:_SHOWN_ITEMS]
        return first | {
            "history": titled(item_ids.take(histories.take([number]).items).to_pylist()),
            "targets": list(zip(titled(best["item_id"].to_pylist()), best["rank"].to_pylist(), strict=True)),
            "more_targets": len(targets) - len(best),
            "top_items": titled(first["top_items"][:_SHOWN_ITEMS]),
        }

    return [sample(number) for number in range(len(histories))]
