"""A retriever's slices, popularity bias and sample users."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.evaluation.metrics import RANKS, per_user, ranks_of
from rec_pipeline.reporting.charts import share_chart
from rec_pipeline.reporting.page import render
from rec_pipeline.reporting.subject import NAMES, Subject
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.recommend.facts import RecommenderEvaluationFacts
from rec_pipeline.tasks.recommend.results import HEAD_SHARE, NEW_SHARE, RANK_COLUMNS, SHORT_HISTORY, slices

_SAMPLE_USERS = 6
_SHOWN_ITEMS = 5
_SLICES = {
    "short_histories": f"Users with up to {SHORT_HISTORY} earlier events",
    "tail_items": f"Targets outside the {HEAD_SHARE:.0%} most popular items",
    "new_items": f"Targets among the newest {NEW_SHARE:.0%} of the items, or newer still",
    "cold_items": "Targets that this model has seen no event of",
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
        "slices": _SLICES,
        "sliced": _sliced(subject),
        "popularity": share_chart("Listed items by their popularity", fifths, by_popularity),
        "samples": _samples(subject),
    }
    return render(subject, files(__package__).joinpath("report.html").read_text(), details)


def _sliced(subject: Subject) -> dict[str, dict[str, float]]:
    """NDCG@10 on the model's slices, for the champion too: its own would hold other users."""
    ours = read_parquet(subject.evaluation, RANKS)
    ranks = {name: ranks_of(ours, column) for name, column in RANK_COLUMNS.items()}
    if subject.champion_evaluation:
        ranks["champion"] = ranks_of(read_parquet(subject.champion_evaluation, RANKS))
    return {
        group: {name: per_user("ndcg@10", own[among]).mean() for name, own in ranks.items() if among.any()}
        for group, among in slices(ours).items()
    }


def _samples(subject: Subject) -> list[dict[str, Any]]:
    """The first test users. A hash orders them, so they are not chosen for their results."""
    shards = Shards(subject.dataset, "test")
    histories = Sequences.from_arrow(shards.read(shards.groups[0])[:_SAMPLE_USERS]).last(_SHOWN_ITEMS)
    item_ids = read_parquet(subject.dataset, "items.parquet", ["item_id"])["item_id"]

    def titled(ids: Sequence[str]) -> list[str]:
        wanted = pa.array(ids, pa.string())
        titles = subject.titles["title"].take(pc.index_in(wanted, subject.titles["item_id"])).to_pylist()
        return [title or item for item, title in zip(ids, titles, strict=True)]

    return [
        row
        | {
            "history": titled(item_ids.take(histories.take([number]).items).to_pylist()),
            "target": titled([row["item_id"]])[0],
            "top_items": titled(row["top_items"][:_SHOWN_ITEMS]),
        }
        for number, row in enumerate(read_parquet(subject.evaluation, RANKS)[: len(histories)].to_pylist())
    ]
