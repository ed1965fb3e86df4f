"""The `blend` step: the trees that order the sources' candidates, or the one source that stands alone."""

from rec_pipeline.config.placement import place
from rec_pipeline.config.project import Project
from rec_pipeline.lifecycle.distributed import produce_on_ranks
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.tasks.recommend.facts import BlendFacts, ItemEmbeddingFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.sources_step import count_sources, source_settings, wanted_sources

_CODE_VERSION = 2
_MOST_EXACT_ITEMS = 50_000
"""About here, a CPU takes as long to score all items as to search an index of them."""


def fit_blend(pipeline: Pipeline, embeddings: Artifact) -> Artifact:
    """Learns from the validation periods of the checkpoint's own dataset, which its network has not seen."""
    store, project = pipeline.store, pipeline.project
    checkpoint = store.open("checkpoint", embeddings.inputs["checkpoint"])
    inputs = {"checkpoint": checkpoint.version}
    if not project.data.events and not project.recommend.sources:  # Given only the store, the run's stays.
        for stored in reversed(store.all("blend")):
            if inputs.items() <= stored.inputs.items():
                return stored
    dataset = store.find("dataset", checkpoint.inputs["dataset"])
    names = wanted_sources(project, dataset) if dataset else ["model"]
    settings = source_settings(names)
    if dataset and names != ["model"] and not SequenceDatasetFacts.of(dataset).periods:
        settings["by_position"] = True  # It means nothing with counts by time.
    if _is_approximate(project, embeddings):
        settings["search"] = "faiss"
    if dataset and len(names) > 1:
        sources = count_sources(pipeline, dataset, names)
        inputs |= {
            "dataset": dataset.version,
            "sources": sources.version,
            "item_embeddings": embeddings.version,
        }
        settings["filter_seen"] = SequenceDatasetFacts.of(dataset).filters_seen(project.recommend.filter_seen)
    recipe = Recipe(kind="blend", code_version=_CODE_VERSION, inputs=inputs, settings={"recommend": settings})
    if len(names) == 1:
        return store.produce(
            recipe, lambda _: BlendFacts(sources=names, reason=f"The only source is {names[0]}.")
        )
    return produce_on_ranks(pipeline, recipe, lambda _, answers: BlendFacts(**answers[0].facts))


def _is_approximate(project: Project, embeddings: Artifact) -> bool:
    """The blend records this, so that its evaluation, the lists and the server all search alike."""
    if project.recommend.search != "auto":
        return project.recommend.search == "faiss"
    is_large = ItemEmbeddingFacts.of(embeddings).items > _MOST_EXACT_ITEMS
    return is_large and place(project.compute).device == "cpu"
