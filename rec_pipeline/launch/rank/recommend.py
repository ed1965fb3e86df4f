"""A rank of the `recommendations` step. It needs no other rank, and writes one file."""

import pyarrow.parquet as pq

from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import TaskWorker
from rec_pipeline.serving.rules import RULES_FILE, Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.draft import Draft


def recommend(worker: TaskWorker, job: Job, rank: Rank) -> Answer:
    draft, counts = Draft(job.draft), {"rows": 0}
    rules = Rules.model_validate_json(files.read_bytes(files.join(job.work, RULES_FILE)))
    tables = worker.lists(job, rank, rules, counts)
    schema = next(tables).schema
    with draft.writing(f"part-{rank.number:05d}.parquet") as path, pq.ParquetWriter(path, schema) as writer:
        for table in tables:
            writer.write_table(table)
            counts["rows"] += len(table)
    return Answer(files=draft.checksums, facts=counts)
