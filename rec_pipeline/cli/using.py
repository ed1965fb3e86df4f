"""`recommend`, `evaluate` and `export`: the commands that use what a store already holds."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from rec_pipeline.cli.running import evaluation_summary
from rec_pipeline.cli.terminal import showing_progress
from rec_pipeline.config.project import Project
from rec_pipeline.data.checks import check_events
from rec_pipeline.data.dataset import build_dataset
from rec_pipeline.data.events import ingest
from rec_pipeline.data.id_list import read_ids
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.errors import InputError
from rec_pipeline.steps.dates import choose_as_of
from rec_pipeline.steps.evaluation import evaluate
from rec_pipeline.steps.item_embeddings import embed_items
from rec_pipeline.steps.torchrun import run_ranks
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import export_table

_RECENT_SHOWN = 3


def recommend_for(project: Project, users: Sequence[str], k: int) -> list[dict[str, Any]]:
    """The champion's list for each user, from the history that its dataset holds."""
    import pandas as pd

    from rec_pipeline.serving.recommender import Recommender

    store = Store(project.store)
    if not (champion := current_champion(store)):
        raise InputError(f"The store {store.uri} has no promoted model yet. `rec-pipeline run` makes one.")
    bundle = store.open("bundle", champion.bundle)
    excluded = set(read_ids(project.data.exclude_users)) if project.data.exclude_users else set()
    dataset = store.open("dataset", bundle.manifest.recipe.inputs["dataset"])
    histories = _histories(dataset, [user for user in users if user not in excluded])
    events = [(user, item) for user, items in histories.items() for item in items]
    model = Recommender.load(bundle.uri)
    lists = model.recommend(pd.DataFrame(events, columns=["user_id", "item_id"]), k, users)
    titles = model.items.set_index("item_id")["title"].dropna()
    return [
        {
            "user_id": user,
            "bundle": bundle.uri,
            "events": len(histories.get(user, [])),
            "recent": [titles.get(item) or item for item in histories.get(user, [])[-_RECENT_SHOWN:]],
            "recommendations": [
                row | {"title": titles.get(row["item_id"])}
                for row in lists[lists["user_id"] == user].drop(columns="user_id").to_dict("records")
            ],
        }
        for user in users
    ]


def _histories(dataset: Artifact, users: Sequence[str]) -> dict[str, list[str]]:
    user_ids = read_parquet(dataset, "users.parquet")["user_id"]
    item_ids = read_parquet(dataset, "items.parquet", ["item_id"])["item_id"]
    missing = set(numbers_in(pa.array(users, pa.string()), user_ids).tolist()) - {-1}
    found = {}
    for _, table in Shards(dataset, "histories").scan() if missing else ():
        rows = Sequences.from_arrow(table)
        for row in np.flatnonzero(np.isin(rows.users, list(missing))).tolist():
            found[user_ids[rows.users[row]].as_py()] = item_ids.take(rows.take([row]).items).to_pylist()
            missing.remove(rows.users[row])
        if not missing:
            break
    return found


def evaluate_checkpoint(project: Project, version: str, wanted: date | None) -> dict[str, Any]:
    """On the checkpoint's own dataset, or with a date on the project's events up to it."""
    store = Store(project.store)
    checkpoint = _find_checkpoint(store, version)
    dataset = None
    try:
        with showing_progress():
            if wanted:
                events = ingest(store, project.data)
                for finding in check_events(events, project.data):
                    if finding.blocking and not finding.passed:
                        raise InputError(finding.message)
                as_of = choose_as_of(events, project, wanted)
                dataset = build_dataset(store, events, as_of, project.data, project.split)
            evaluation = evaluate(store, project, embed_items(store, checkpoint), run_ranks, dataset)
    except InputError:
        store.withdraw_published()
        raise
    described = {"version": checkpoint.version, "uri": checkpoint.uri, "reused": True}
    described["weights_sha256"] = checkpoint.facts["weights_sha256"]
    return {"as_of": wanted, "checkpoint": described} | evaluation_summary(evaluation)


def export_checkpoint_table(project: Project, version: str, table: str, uri: str) -> dict[str, Any]:
    checkpoint = _find_checkpoint(Store(project.store), version)
    if files.exists(uri):
        raise InputError(f"{uri} exists. Remove it, or name another file with --to.")
    with files.scratch_folder() as folder:
        rows, width = export_table(checkpoint, table, folder / "table.parquet")
        files.move_in(folder / "table.parquet", uri)
    return {"uri": files.normalize(uri), "rows": rows, "width": width}


def _find_checkpoint(store: Store, version: str) -> Artifact:
    if version.isalnum() and (checkpoint := store.find("checkpoint", version)):
        return checkpoint
    latest = ", ".join(checkpoint.version for checkpoint in store.all("checkpoint")[::-1][:5])
    others = f"The latest are {latest}." if latest else "It has none."
    raise InputError(f"The store {store.uri} has no checkpoint {version!r}. {others}")
