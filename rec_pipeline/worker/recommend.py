"""A rank of the `recommendations` step. It needs no other rank, and writes one file."""

import numpy as np
import pyarrow.parquet as pq
import torch

from rec_pipeline import progress
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.serving.bundle import LISTS, Bundle
from rec_pipeline.serving.rules import RULES_FILE, Rules
from rec_pipeline.steps.job import Answer, Job
from rec_pipeline.storage import files
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.retrieval.retriever import renumber
from rec_pipeline.worker.rank import Rank


def run(job: Job, rank: Rank) -> Answer:
    rules = Rules.model_validate_json(files.read_bytes(files.join(job.work, RULES_FILE)))
    dataset, bundle = job.input("dataset"), Bundle(job.input("bundle"), torch.device(rank.device), rules)
    user_ids = read_parquet(dataset, "users.parquet")["user_id"].combine_chunks()
    excluded = rules.excluded(user_ids)  # The list can have grown since an older bundle's dataset was built.
    to_bundle = numbers_in(
        read_parquet(dataset, "items.parquet", ["item_id"])["item_id"], bundle.items["item_id"]
    )
    shards, draft = Shards(dataset, "histories"), Draft(job.draft)
    total = sum(group.rows for group in shards.groups[rank.number :: rank.placement.ranks])
    users = rows = 0
    with draft.writing(f"part-{rank.number:05d}.parquet") as path, pq.ParquetWriter(path, LISTS) as writer:
        for _, table in shards.scan(rank.number, rank.placement.ranks):
            histories = renumber(Sequences.from_arrow(table), to_bundle)
            histories = histories.take(np.flatnonzero(~excluded[histories.users]))
            lists = bundle.lists(user_ids.take(histories.users), histories, job.project.recommend.k)
            writer.write_table(lists)
            users, rows = users + len(histories), rows + len(lists)
            progress.report("Recommending", users, total)
    return Answer(files=draft.checksums, facts={"users": users, "rows": rows})
