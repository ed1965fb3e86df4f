"""`recommend`, `score` and `export`: the commands that answer from a stored model."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow.parquet as pq

from rec_pipeline.cli.terminal import showing_progress
from rec_pipeline.cli.wanted_list import WantedList
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RANKING, RETRIEVAL
from rec_pipeline.data.event_log import refuse_among_sources
from rec_pipeline.data.reading.listing import list_tables
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.promotion import find_checkpoint
from rec_pipeline.serving.opening import champion_bundle, open_bundle
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import export_table
from rec_pipeline.tasks.ranking.candidates import Candidates

if TYPE_CHECKING:
    from rec_pipeline.tasks.recommend.answers import Found
    from rec_pipeline.tasks.recommend.service import Inquiry


_RECENT_SHOWN = 3


def recommend_for(project: Project, users: Sequence[str], k: int) -> list[dict[str, Any]]:
    """The champion's list for each user, from the history behind the current lists."""
    inquiry = _inquiry(project)
    return [_described(inquiry, user, inquiry.for_user(user, k)) for user in users]


def one_list(project: Project, k: int, wanted: WantedList) -> dict[str, Any]:
    """What `recommend --json` prints."""
    from rec_pipeline.tasks.recommend.answers import Events
    from rec_pipeline.tasks.recommend.bundle import Limits

    inquiry, limits, user = (
        _inquiry(project),
        Limits(tuple(wanted.filters), wanted.exclude),
        wanted.user or "",
    )
    match kind := wanted.kind:
        case "trending":
            found = inquiry.trending(k, limits)
        case "rerank":
            found = inquiry.rerank(user, wanted.items, Events(wanted.recent), limits)
        case "together" | "similar":
            if not (related := inquiry.related(kind, wanted.items[0], k, limits)):
                raise InputError(f"The model does not know the item {wanted.items[0]!r}.")
            found = related
        case _:
            found = inquiry.for_user(user, k, None, kind, limits, Events(wanted.recent))
    return _described(inquiry, wanted.user, found) | {"list": kind}


def _inquiry(project: Project) -> "Inquiry":
    import torch

    from rec_pipeline.tasks.recommend.service import Inquiry

    store = Store(project.store)
    torch.set_num_threads(project.compute.threads or torch.get_num_threads())
    return Inquiry(store, open_bundle(champion_bundle(store).uri, RETRIEVAL), project)


def _described(inquiry: "Inquiry", user: str | None, found: "Found") -> dict[str, Any]:
    items = inquiry.history_of(user).items
    return {
        "user_id": user,
        "bundle": inquiry.bundle.artifact.uri,
        "events": len(items),
        "recent": list(map(inquiry.name_of, items[items >= 0][-_RECENT_SHOWN:])),
        "personalized": found.personalized,
        "holdout": found.holdout,
        "recommendations": found.items,
    }


def export_checkpoint_table(project: Project, version: str, table: str, uri: str) -> dict[str, Any]:
    checkpoint = find_checkpoint(Store(project.store), version)
    with _new_file(project, uri) as path:
        rows, width = export_table(checkpoint, table, path)
    return {"uri": files.normalize(uri), "rows": rows, "width": width}


def score_file(project: Project, rows: str, uri: str) -> dict[str, Any]:
    """Scores the rows with the champion, in this process."""
    import torch

    from rec_pipeline.tasks.ranking.scoring import Scoring

    store = Store(project.store)
    bundle = open_bundle(champion_bundle(store).uri, RANKING)
    scoring, count = Scoring(bundle, torch.device("cpu")), 0
    sources, excluded = list_tables(rows, "the rows to score").files, Rules.in_force(store, project).excluded
    candidates = Candidates(sources, project.data, scoring.declared, excluded)
    with showing_progress(), _new_file(project, uri) as path, ExitStack() as stack:
        writer = None
        for scores in map(scoring.table, map(scoring.checked, candidates)):
            writer = writer or stack.enter_context(pq.ParquetWriter(path, scores.schema))
            writer.write_table(scores)
            count += len(scores)
    return {
        "uri": files.normalize(uri),
        "rows": count,
        "rejected": len(candidates.rejects),
        "bundle": bundle.uri,
    }


@contextmanager
def _new_file(project: Project, uri: str) -> Iterator[Path]:
    """Yields a local path, which is moved to `uri` atomically if the block succeeds."""
    if files.exists(uri):
        raise InputError(f"{uri} exists. Remove it, or name another file with --to.")
    refuse_among_sources(uri, project.data)
    with files.scratch_folder() as folder:
        yield folder / "file"
        files.move_in(folder / "file", uri)
