"""Retrieval's `item_features`: the catalogue in the form that a model reads. A text is encoded only once."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain

import pyarrow as pa

from rec_pipeline.config.model import HLLMSettings
from rec_pipeline.config.project import Project
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.launch.job import Answer, Job, work_folder
from rec_pipeline.lifecycle.distributed import produce_on_ranks
from rec_pipeline.lifecycle.facts import NodeEmbeddingFacts
from rec_pipeline.lifecycle.item_features import CODE_VERSION, node_vectors, trained_through
from rec_pipeline.lifecycle.task import Graphs, Pipeline
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import from_bytes, read_parquet, to_bytes
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import vectors_of
from rec_pipeline.tasks.recommend.facts import CatalogueFeatureFacts
from rec_pipeline.tasks.recommend.features.attributes import Attributes, read_attributes
from rec_pipeline.tasks.recommend.features.backbone import Backbone
from rec_pipeline.tasks.recommend.features.stored import TEXTS
from rec_pipeline.tasks.recommend.features.texts import PENDING, Encoding, keys_of, recall
from rec_pipeline.tasks.recommend.features.writing import write_features
from rec_pipeline.tasks.recommend.sources.network.spec import find_tower

_EARLIER_ARTIFACTS = 3
"""How many are searched for a text. The latest has nearly all."""


def catalogue_features(pipeline: Pipeline, graphs: Graphs) -> Artifact:
    project = pipeline.project
    if not project.data.items and not graphs:
        raise InputError("This model reads item features, so it needs a catalogue. Set --items (data.items).")
    settings = project.features
    attributes, inputs = read_attributes(project.data, settings), {}
    if linked := settings.graph:
        nodes = node_vectors(graph := graphs[linked.model], linked.node_type, "features.graph")
        attributes = attributes.with_vectors(nodes["id"].combine_chunks(), vectors_of(nodes))
        inputs = {"graph": graph.version, "space": NodeEmbeddingFacts.of(graph).space}
    if not any(attributes.texts) and isinstance(project.model, HLLMSettings):
        raise InputError(f"HLLM reads text, and no item of {project.data.items} has any. Set features.text.")
    if not (any(attributes.texts) or settings.categories or settings.numbers or attributes.vectors):
        raise InputError(
            f"No item of {project.data.items} has text. Name columns in features.text, "
            "features.categories, features.numbers or features.vectors."
        )
    encoding = _encoding(project) if any(attributes.texts) else None
    recipe = Recipe(
        kind="item_features",
        code_version=CODE_VERSION,
        inputs={"catalogue": attributes.digest} | ({"encoder": encoding.digest} if encoding else {}) | inputs,
        settings=settings.model_dump(mode="json", exclude={"encoder", "pooling", "max_tokens", "graph"})
        | {"encoding": encoding and encoding.model_dump(mode="json")},
    )

    def write(draft: Draft, encoded: pa.Table | None = None) -> CatalogueFeatureFacts:
        facts = write_features(draft, attributes, encoded)
        facts.graphs_trained_through = trained_through(graphs) or None
        return facts

    if not encoding:
        return pipeline.store.produce(recipe, write)
    return _with_texts(pipeline, recipe, attributes, encoding, write)


def _with_texts(
    pipeline: Pipeline,
    recipe: Recipe,
    attributes: Attributes,
    encoding: Encoding,
    write: Callable[[Draft, pa.Table], CatalogueFeatureFacts],
) -> Artifact:
    texts = sorted(set(attributes.texts) - {""}) + [""] * (encoding.output == "tokens")
    keys, work = keys_of(texts), work_folder(pipeline.store, recipe)

    @cache
    def known() -> pa.Table:
        return recall(keys, _remembered(pipeline.store, encoding, work), encoding)

    def launch_for_new_texts(job: Job) -> list[Answer]:
        pending = pa.table({"text": texts}).filter(numbers_in(keys, known()["key"]) < 0)
        if not len(pending):
            return []
        files.create(uri := files.join(job.draft, PENDING), to_bytes(pending))
        answers = pipeline.launch(job)
        files.remove(uri)
        return answers

    def finish(draft: Draft, answers: list[Answer]) -> CatalogueFeatureFacts:
        encoded = recall(keys, chain([known()], _chunks(work)), encoding)
        if len(encoded) < len(keys):
            raise PipelineError(f"Encoded texts have gone from {work}. Run again.")
        facts = write(draft, encoded)
        facts.texts_encoded, facts.texts_reused = len(keys) - len(known()), len(known())
        return facts

    return produce_on_ranks(replace(pipeline, launch=launch_for_new_texts), recipe, finish)


def _encoding(project: Project) -> Encoding:
    settings = project.features
    if not isinstance(project.model, HLLMSettings):
        backbone = Backbone.find(settings.encoder, "features.encoder")
        return Encoding(backbone=backbone, output=settings.pooling, max_tokens=settings.max_tokens)
    find_tower(project.model.user_tower, "model.user_tower")  # A wrong one is refused before any work.
    tower = project.model.item_tower
    return Encoding(
        backbone=find_tower(tower, "model.item_tower"),
        output="mean" if tower.tuning == "frozen" else "tokens",
        max_tokens=settings.max_tokens,
        layers=tower.layers if tower.tuning == "frozen" else None,
        instruction=tower.instruction,
    )


def _remembered(store: Store, encoding: Encoding, work: str) -> Iterator[pa.Table]:
    """What an interrupted attempt left, then the latest artifacts of the same encoder."""
    yield from _chunks(work)
    alike = [one for one in store.all("item_features") if one.inputs.get("encoder") == encoding.digest]
    for earlier in alike[::-1][:_EARLIER_ARTIFACTS]:
        with suppress(PipelineError):  # What is damaged, or has just been collected, is encoded again.
            yield read_parquet(earlier, TEXTS)


def _chunks(work: str) -> Iterator[pa.Table]:
    for name in files.list_names(work):
        with suppress(pa.ArrowException, OSError):
            yield from_bytes(files.read_bytes(files.join(work, name)))
