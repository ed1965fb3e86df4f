"""Producing an artifact on ranks."""

from collections.abc import Callable
from contextlib import suppress

from rec_pipeline.config.placement import place
from rec_pipeline.errors import PipelineError
from rec_pipeline.launch.job import Answer, Job, work_folder
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.facts import Facts


def produce_on_ranks(
    pipeline: Pipeline, recipe: Recipe, finish: Callable[[Draft, list[Answer]], Facts]
) -> Artifact:
    """Launches nothing if the artifact exists. `finish` completes the ranks' work and gives the facts."""

    store, project = pipeline.store, pipeline.project

    def make(draft: Draft) -> Facts:
        job = Job(recipe=recipe, project=project, placement=place(project.compute), draft=draft.uri)
        answers = pipeline.launch(job)
        for answer in answers:
            draft.checksums |= answer.files
        return finish(draft, answers)

    try:
        artifact = store.produce(recipe, make)
    except (PipelineError, FileNotFoundError):
        # Another run of this version may have finished, and cleared the work folder under our ranks.
        if not (theirs := store.find(recipe.kind, recipe.version)):
            raise
        artifact = theirs
    with suppress(PipelineError):  # Leftovers are harmless, and the next run tries again.
        files.remove(work_folder(store, recipe))
    return artifact
