"""A recommender's share of the `bundle` step: its network, its counts and its blend, in one artifact."""

from safetensors.numpy import load, save

from rec_pipeline.config.compute import ComputeSettings
from rec_pipeline.config.placement import place
from rec_pipeline.data.catalogue import read_titles
from rec_pipeline.data.catalogue_copy import CATALOGUE
from rec_pipeline.data.sequences import as_of_time
from rec_pipeline.launch.job import Job
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import from_bytes, write_parquet
from rec_pipeline.tables.stored import DENSE, EMBEDDINGS
from rec_pipeline.tasks.recommend.blend import CAUGHT_UP_TREES, TREES
from rec_pipeline.tasks.recommend.bundled_items import bundled_items
from rec_pipeline.tasks.recommend.facts import BlendFacts, RecommenderBundleFacts, SequenceDatasetFacts
from rec_pipeline.tasks.recommend.item_columns import read_item_columns
from rec_pipeline.tasks.recommend.sources.counts import file_names
from rec_pipeline.tasks.recommend.sources.network.spec import affinity_weight


def write_bundle(
    pipeline: Pipeline, draft: Draft, recipe: Recipe, weights: Artifact
) -> RecommenderBundleFacts:
    store, inputs, sources, search = pipeline.store, recipe.inputs, ["model"], "exact"
    # The item encoder has done its work once the vectors exist.
    dense = save(
        {name: own for name, own in load(weights.read(DENSE)).items() if not name.startswith("items.")}
    )
    draft.write(DENSE, dense)
    draft.write(EMBEDDINGS, vectors := embed_items(pipeline, weights).read(EMBEDDINGS))
    error = _export_encoder(pipeline, draft, recipe)
    known, dataset = from_bytes(vectors, ["item_id"])["item_id"], store.open("dataset", inputs["dataset"])
    write_parquet(
        draft, "items.parquet", items := bundled_items(dataset, known, read_titles(pipeline.project.data))
    )
    if (columns := read_item_columns(pipeline.project)) is not None:
        write_parquet(draft, CATALOGUE, columns)
    if "blend" in inputs:
        sources = BlendFacts.of(blend := store.open("blend", inputs["blend"])).sources
        search = blend.settings["recommend"].get("search", search)
        if len(sources) > 1:
            draft.write(TREES, blend.read(CAUGHT_UP_TREES if "refit" in inputs else TREES))
        data = SequenceDatasetFacts.of(dataset)
        counted = file_names(as_of_time(data.last_day), [*sources, "together"] if data.periods else sources)
        draft.copy(store.open("sources", inputs["sources"]), counted)
    titled = len(items) - items["title"].null_count
    return RecommenderBundleFacts.made_from(
        dataset,
        weights,
        items=len(known),
        titled_items=titled,
        onnx_largest_error=error,
        sources=sources,
        search=search,
        affinity_weight=affinity_weight(weights),
    )


def _export_encoder(pipeline: Pipeline, draft: Draft, recipe: Recipe) -> float:
    """On a rank of this machine, which has often imported torch already. Gives the ONNX file's error."""
    compute = ComputeSettings(device="cpu", threads=pipeline.project.compute.threads)
    project = pipeline.project.model_copy(update={"compute": compute})
    [answer] = pipeline.launch(Job(recipe=recipe, project=project, placement=place(compute), draft=draft.uri))
    draft.checksums |= answer.files
    return answer.facts["error"]
