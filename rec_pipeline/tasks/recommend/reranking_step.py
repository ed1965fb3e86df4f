"""The `reranking` step: the retriever's and the ranker's evaluated weights, tested together."""

from rec_pipeline.config.project import Project
from rec_pipeline.evaluation.metrics import RANKS
from rec_pipeline.launch.job import Answer
from rec_pipeline.lifecycle.distributed import produce_on_ranks
from rec_pipeline.lifecycle.evaluation import gather_results
from rec_pipeline.lifecycle.item_features import warn_if_seen
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import write_parquet
from rec_pipeline.tasks.ranking.steps import with_scoring
from rec_pipeline.tasks.recommend.facts import RerankingFacts
from rec_pipeline.tasks.recommend.results import summarize_reranked
from rec_pipeline.training.facts import Lineage

_CODE_VERSION = 1


def evaluate_reranked(
    pipeline: Pipeline,
    evaluation: Artifact,
    ranker: Project,
    checkpoint: Artifact,
) -> Artifact:
    """Over all test users of the retriever's `evaluation`. A target that it did not retrieve is a miss.

    `checkpoint` is the ranker's, and lies in that model's store.
    """
    inputs, rerank = evaluation.inputs, pipeline.project.recommend.rerank
    assert rerank
    dataset = pipeline.store.open("dataset", inputs["dataset"])
    warn_if_seen(rerank.model, Lineage.of(checkpoint).trained_through, dataset)
    recipe = Recipe(
        kind="reranking",
        code_version=_CODE_VERSION,
        inputs=inputs | {"evaluation": evaluation.version, "ranker": checkpoint.version},
        settings={
            "candidates": rerank.candidates,
            "impressions": with_scoring(checkpoint.settings, ranker.impressions)["impressions"],
        },
    )

    def finish(draft: Draft, answers: list[Answer]) -> RerankingFacts:
        results = gather_results(pipeline.store, recipe, dataset)
        write_parquet(draft, RANKS, results)
        return summarize_reranked(results, rerank.candidates, pipeline.project.evaluation)

    return produce_on_ranks(pipeline, recipe, finish)
