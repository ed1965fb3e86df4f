"""The `recommendations` step: a list for every user, and the champion's lists at one stable place."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rec_pipeline.config.project import Project
from rec_pipeline.serving.rules import Rules
from rec_pipeline.steps.distributed import produce_on_ranks
from rec_pipeline.steps.job import Answer, Job, Launch
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, Artifact, Recipe
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.store import Store

RULES_FILE = "rules.json"
"""In the job's work folder, so that the ranks follow the very lists that the version was made from."""

_CODE_VERSION = 1


def recommend_all(store: Store, project: Project, bundle: Artifact, launch: Launch) -> Artifact:
    """Parquet files with `user_id`, `item_id`, `rank` and `score`, from each user's whole history."""
    rules = Rules.read(project)
    recipe = Recipe(
        kind="recommendations",
        code_version=_CODE_VERSION,
        inputs={
            "bundle": bundle.version,
            "dataset": bundle.manifest.recipe.inputs["dataset"],
            "rules": rules.digest,
        },
        settings={"k": project.recommend.k},
    )

    def launch_with_rules(job: Job) -> list[Answer]:
        files.create(files.join(job.work, RULES_FILE), rules.model_dump_json().encode())
        return launch(job)

    def finish(draft: Draft, answers: list[Answer]) -> dict[str, Any]:
        return {count: sum(answer.facts[count] for answer in answers) for count in ("users", "rows")}

    return produce_on_ranks(store, project, recipe, launch_with_rules, finish)


def current_lists(store: Store) -> str:
    """One file, because a single file can be replaced atomically both on a disk and in a bucket."""
    return files.join(store.uri, "current", "recommendations.parquet")


def published(store: Store) -> dict[str, str]:
    """The `version`, `bundle` and `rules` of the current lists; nothing if there are none."""
    with suppress(FileNotFoundError, pa.ArrowException), files.open_read(current_lists(store)) as file:
        return {key.decode(): value.decode() for key, value in (pq.read_schema(file).metadata or {}).items()}
    return {}


def publish(store: Store, made: Artifact | None = None) -> None:
    """Brings the current lists up to the champion: `made` if they are its lists, else its latest.

    It looks again after writing, so that a writer with an older champion never has the last word.
    """
    while champion := current_champion(store):
        now = published(store)
        if not made or made.manifest.recipe.inputs["bundle"] != champion.bundle:
            own = [
                one
                for one in store.all("recommendations")
                if one.manifest.recipe.inputs["bundle"] == champion.bundle
            ]
            if not own or now.get("bundle") == champion.bundle:
                return
            made = own[-1]
        if now.get("version") == made.version:
            return
        _copy(made, current_lists(store))
        made = None


def _copy(lists: Artifact, uri: str) -> None:
    about = {"format": str(FORMAT), "version": lists.version, **lists.manifest.recipe.inputs}
    parts = (pq.ParquetFile(pa.BufferReader(lists.read(name))) for name in lists.names())
    with files.scratch_folder() as folder:
        writer = None
        for part in parts:
            writer = writer or pq.ParquetWriter(folder / "lists", part.schema_arrow.with_metadata(about))
            for group in range(part.num_row_groups):
                writer.write_table(part.read_row_group(group))
        assert writer
        writer.close()
        files.move_in(folder / "lists", uri)
