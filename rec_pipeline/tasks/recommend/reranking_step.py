"""The `reranking` step: a recommender with and without the ranker of the same date."""

import numpy as np

from rec_pipeline.config.project import Project
from rec_pipeline.evaluation.lists import list_metric_names
from rec_pipeline.evaluation.metrics import RANKS
from rec_pipeline.lifecycle.evaluation import run_evaluation
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact, Recipe
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.tasks.ranking.steps import with_scoring
from rec_pipeline.tasks.recommend.evaluation_step import intervals, with_ranker
from rec_pipeline.tasks.recommend.facts import RerankingFacts
from rec_pipeline.tasks.recommend.results import Ranks

_CODE_VERSION = 2


def evaluate_reranked(
    pipeline: Pipeline, evaluation: Artifact, ranker: Project, checkpoint: Artifact
) -> Artifact:
    """`checkpoint` is the ranker's. If that is its champion, `evaluation` has tested the pair already."""
    project, dataset = pipeline.project, pipeline.store.open("dataset", evaluation.inputs["dataset"])
    impressions = with_scoring(checkpoint.settings, ranker.impressions)["impressions"]
    together = run_evaluation(
        pipeline, with_ranker(evaluation.manifest.recipe, project, dataset, checkpoint, impressions)
    )

    def make(draft: Draft) -> RerankingFacts:
        ranks, metrics = Ranks(read_parquet(together, RANKS)), list_metric_names(project.evaluation.cutoffs)
        write_parquet(draft, RANKS, ranks.table.select(["user_id", "item_id", "rank", "retriever_rank"]))
        return RerankingFacts(
            candidates=together.settings["rerank"]["candidates"],
            targets=ranks.count_users(),
            retrieved_share=float(np.isfinite(ranks.of().ranks).mean()),
            metrics=ranks.of().means(metrics),
            baselines={"retriever": ranks.of("retriever").means(metrics)},
            intervals={"model": intervals(ranks, "model", project.evaluation)},
        )

    inputs = together.inputs | {"evaluation": together.version}
    return pipeline.store.produce(Recipe(kind="reranking", code_version=_CODE_VERSION, inputs=inputs), make)
