"""A ranker's `recommendations`: the scores of `recommend.candidates`, or else of the test impressions."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.impressions import ImpressionSettings
from rec_pipeline.config.project import Project
from rec_pipeline.data.reading.listing import list_tables
from rec_pipeline.data.reading.table import REJECTS
from rec_pipeline.data.summary import BadRow
from rec_pipeline.data.users import UserSet
from rec_pipeline.errors import InputError
from rec_pipeline.launch.job import Answer, Job
from rec_pipeline.lifecycle.recommendations import produce_lists
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, fingerprint
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.files import FileInfo
from rec_pipeline.storage.parquet import to_bytes, write_parquet
from rec_pipeline.tasks.ranking.reader import read_candidates
from rec_pipeline.tasks.ranking.spec import RankerSpec

log = logging.getLogger(__name__)

PENDING = "pending"
"""A subfolder of the draft that holds the candidates' fields, in chunks, while the ranks work."""


class Candidates:
    """The rows of some files, as fields. Bad ones are kept in `rejects`."""

    def __init__(
        self, sources: list[FileInfo], data: DataSettings, declared: ImpressionSettings, excluded: UserSet
    ) -> None:
        self._sources, self._data, self._declared, self._excluded = sources, data, declared, excluded
        self.rejects = REJECTS.empty_table()

    def __iter__(self) -> Iterator[pa.Table]:
        rows, rejects = 0, [self.rejects]
        for file in self._sources:
            for batch in read_candidates(file.uri, self._data, self._declared, self._excluded):
                rows += len(batch.events)
                rejects.append(batch.rejects)
                yield pa.table(batch.events)
        self.rejects = bad = pa.concat_tables(rejects)
        if len(bad):
            note = f"{len(bad):,} rows cannot be scored. The first: {BadRow(**bad[:1].to_pylist()[0])}"
            if len(bad) > self._data.checks.max_reject_share * (rows + len(bad)):
                raise InputError(f"{note}. That is more than data.checks.max_reject_share allows.")
            log.warning(note)
        if not rows:
            raise InputError(f"{self._sources[0].uri} holds no row to score.")


def find_candidates(project: Project) -> tuple[list[FileInfo], str | None]:
    """The candidates' files, and a hash of those files and of the settings for reading them."""
    if not (uri := project.recommend.candidates):
        return [], None
    sources = list_tables(uri, "recommend.candidates").files
    identities = [(file.uri, file.size, file.generation) for file in sources]
    return sources, fingerprint(identities, project.data.source)


def score_candidates(pipeline: Pipeline, bundle: Artifact, rules: Rules) -> Artifact:
    sources, digest = find_candidates(pipeline.project)
    candidates = Candidates(
        sources, pipeline.project.data, RankerSpec.of(bundle.settings).impressions, rules.excluded
    )

    def launch_with_candidates(job: Job) -> list[Answer]:
        for number, fields in enumerate(candidates if sources else ()):
            files.create(files.join(job.draft, PENDING, f"{number:09d}.parquet"), to_bytes(fields))
        answers = pipeline.launch(job)
        files.remove(files.join(job.draft, PENDING))
        return answers

    def finish(draft: Draft) -> dict[str, Any]:
        if len(candidates.rejects):
            write_parquet(draft, "_rejects.parquet", candidates.rejects)
        return {"rejected": len(candidates.rejects)}

    return produce_lists(
        replace(pipeline, launch=launch_with_candidates), bundle, rules, {}, {"candidates": digest}, finish
    )
