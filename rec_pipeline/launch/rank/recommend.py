"""A rank of the `recommendations` step. It needs no other rank, and writes one file to each folder."""

from contextlib import ExitStack

import pyarrow.parquet as pq

from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import FOLDER, TaskWorker
from rec_pipeline.serving.rules import RULES_FILE, Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.draft import Draft


def recommend(worker: TaskWorker, job: Job, rank: Rank) -> Answer:
    draft, counts = Draft(job.draft), {"rows": 0}
    rules = Rules.model_validate_json(files.read_bytes(files.join(job.work, RULES_FILE)))
    writers: dict[str, pq.ParquetWriter] = {}
    with ExitStack() as stack:
        for table in worker.lists(job, rank, rules, counts):
            folder = (table.schema.metadata or {}).get(FOLDER, b"").decode()
            if folder not in writers:
                path = stack.enter_context(draft.writing(f"{folder}part-{rank.number:05d}.parquet"))
                writers[folder] = stack.enter_context(pq.ParquetWriter(path, table.schema.remove_metadata()))
            if len(table):
                writers[folder].write_table(table)
            counts["rows"] += 0 if folder else len(table)
    return Answer(files=draft.checksums, facts=counts)
