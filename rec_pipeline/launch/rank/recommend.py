"""A rank of the `recommendations` step. It needs no other rank, and what it finishes outlasts a failure.

The task cuts the lists into parts, in a way that does not depend on the number of ranks.
"""

import hashlib
import logging
from collections import Counter
from contextlib import suppress

from pydantic import ValidationError

from rec_pipeline import progress
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.launch.rank.context import Rank
from rec_pipeline.launch.rank.worker import Part, TaskWorker, part_name
from rec_pipeline.serving.rules import RULES_FILE, Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import to_bytes

log = logging.getLogger(__name__)


def recommend(worker: TaskWorker, job: Job, rank: Rank) -> Answer:
    draft, counts, resumed = Draft(job.draft), Counter[str](), 0
    rules = Rules.model_validate_json(files.read_bytes(files.join(job.work, RULES_FILE)))
    total, make = worker.lists(job, rank, rules)
    share = range(rank.number, total, rank.placement.ranks)
    for done, number in enumerate(share, 1):
        resumed += bool(kept := _kept(job.work, number))
        contents, own = kept or _keep(job.work, number, make(number))
        for name, content in contents.items():
            draft.write(name, content)
        counts.update(own)
        progress.report("Recommending", done, len(share))
    if resumed:
        log.info("%d of this rank's %d parts came from an earlier attempt.", resumed, len(share))
    return Answer(files=draft.checksums, facts=counts)


def _keep(work: str, number: int, part: Part) -> tuple[dict[str, bytes], dict[str, int]]:
    """Leaves the part's files in the work folder, and then their checksums. Gives the files and counts."""
    kept, counts = Draft(work), {"rows": len(part.tables[""]), **part.counts}
    contents = {part_name(folder, number): to_bytes(table) for folder, table in part.tables.items()}
    for name, content in contents.items():
        kept.write(name, content)
    files.write(_record(work, number), Answer(files=kept.checksums, facts=counts).model_dump_json().encode())
    return contents, counts


def _kept(work: str, number: int) -> tuple[dict[str, bytes], dict[str, int]] | None:
    """The same of an earlier attempt, if it is whole and intact."""
    with suppress(FileNotFoundError, ValidationError):
        record = Answer.model_validate_json(files.read_bytes(_record(work, number)))
        contents = {name: files.read_bytes(files.join(work, name)) for name in record.files}
        if all(
            hashlib.sha256(own).hexdigest() == record.files[name].sha256 for name, own in contents.items()
        ):
            return contents, record.facts
    return None


def _record(work: str, number: int) -> str:
    return files.join(work, f"part-{number:05d}.json")
