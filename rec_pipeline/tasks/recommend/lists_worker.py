"""A recommender's nightly lists, in a part for each row group of the histories."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import torch

from rec_pipeline.data.catalogue_copy import CATALOGUE
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.prefetch import prefetched
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.launch.job import Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import Part
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.parquet import from_bytes
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.blend import Blend
from rec_pipeline.tasks.recommend.bundle import Bundle, Night
from rec_pipeline.tasks.recommend.earlier_lists import EarlierLists
from rec_pipeline.tasks.recommend.list_tables import as_table
from rec_pipeline.tasks.recommend.nightly_lists import SERVED, as_served
from rec_pipeline.tasks.recommend.sources.base import Query

_MOST_LANES = 4
"""A blend's work is mostly NumPy's, which uses one core. So batches of users run side by side."""


def lists(job: Job, rank: Rank, rules: Rules) -> tuple[int, Callable[[int], Part]]:
    store, device, reranker = Store(job.project.store), torch.device(rank.device), None
    if (rerank := job.project.recommend.rerank) and (version := job.recipe.inputs.get("ranker")):
        ranker = Store(job.project.store_of(rerank.model)).open("bundle", version)
        reranker = Reranker(ranker, rerank.candidates, device)
    night, settings = Night.of(store, job.recipe.inputs), job.project.recommend
    catalogue = files.join(job.work, CATALOGUE)
    columns = from_bytes(files.read_bytes(catalogue)) if files.exists(catalogue) else None
    bundle = Bundle(job.input("bundle"), device, rules, reranker, night, settings=settings, columns=columns)
    shards, users_of = Shards(night.dataset, "histories"), night.reader(bundle, rules)
    # This also builds the network's index, before several threads ask for it.
    empty = list_tables(bundle, pa.array([], pa.string()), Sequences.concatenate([]))
    earlier = EarlierLists.find(store, job.recipe, rules)

    def part(number: int) -> Part:
        if not shards.groups:
            return Part(empty, {"users": 0})
        user_ids, histories = users_of(shards.read(shards.groups[number]))
        if not (earlier and (kept := earlier.still_valid(number, user_ids, empty))):
            return Part(list_tables(bundle, user_ids, histories), {"users": len(user_ids)})
        rows = np.flatnonzero(numbers_in(user_ids, kept[""]["user_id"].unique()) < 0)
        made = list_tables(bundle, user_ids.take(rows), histories.take(rows)) if len(rows) else empty
        tables = {folder: _by_user([own, kept[folder]], user_ids) for folder, own in made.items()}
        return Part(tables, {"users": len(user_ids), "reused_users": len(user_ids) - len(rows)})

    return max(len(shards.groups), 1), part


def list_tables(bundle: Bundle, user_ids: pa.Array, histories: Sequences) -> dict[str, pa.Table]:
    """By folder."""
    queries, threads = bundle.queries(user_ids, histories), torch.get_num_threads()
    is_cpu_blend = isinstance(bundle.policy.source, Blend) and bundle.network.retriever.device.type == "cpu"
    lanes = min(threads, len(user_ids) // bundle.users_at_once + 1, _MOST_LANES) if is_cpu_blend else 1
    torch.set_num_threads(threads // lanes)
    try:
        batches = list(prefetched(lambda batch: _batch_tables(bundle, *batch), queries, lanes))
    finally:
        torch.set_num_threads(threads)
    return {folder: pa.concat_tables(tables[folder] for tables in batches) for folder in batches[0]}


def _batch_tables(bundle: Bundle, ids: pa.Array, query: Query) -> dict[str, pa.Table]:
    settings, tables = bundle.settings, {}
    for kind in settings.lists:
        is_served = kind == "for_you" and isinstance(bundle.policy.source, Blend)
        shape = bundle.shape(kind, explained=is_served or settings.reasons)
        found = bundle.recommend(ids, query, settings.k, shape)
        tables["" if kind == settings.lists[0] else f"_{kind}/"] = as_table(
            ids, found, bundle.policy.item_ids, holdout=bool(settings.holdout), reasons=settings.reasons
        )
        if is_served:
            tables[SERVED] = as_served(ids, found)
    return tables


def _by_user(tables: list[pa.Table], user_ids: pa.Array) -> pa.Table:
    rows = pa.concat_tables([one.cast(tables[0].schema) for one in tables])
    return rows.take(numbers_in(rows["user_id"], user_ids).argsort(kind="stable"))
