"""The typed facts of each kind of artifact keep the JSON that a release stored."""

from dataclasses import replace
from pathlib import Path

import pytest

from rec_pipeline.data.events import EventsFacts
from rec_pipeline.data.records.increment import RecordIncrementFacts
from rec_pipeline.data.summary import Summary
from rec_pipeline.errors import PipelineError
from rec_pipeline.evaluation.facts import RankEvaluationFacts
from rec_pipeline.evaluation.gate import VerdictFacts
from rec_pipeline.lifecycle import facts as shared
from rec_pipeline.storage.artifact import MANIFEST, Artifact
from rec_pipeline.storage.facts import Facts
from rec_pipeline.tasks.graph import facts as graph
from rec_pipeline.tasks.ranking import facts as ranking
from rec_pipeline.tasks.recommend import facts as recommend
from rec_pipeline.training.facts import CheckpointFacts, RefitFacts

STORES = Path(__file__).parent
TASKS = ("retriever", "ranker", "graph")
SHARED = {
    "source": Summary,
    "events": EventsFacts,
    "parent": shared.ParentFacts,
    "checkpoint": CheckpointFacts,
    "refit": RefitFacts,
    "champion": VerdictFacts,
    "report": Facts,
    "recommendations": shared.RecommendationFacts,
    "reranking": recommend.RerankingFacts,
    "sources": recommend.SourcesFacts,
    "blend": recommend.BlendFacts,
}
BY_TASK = {
    "dataset": (recommend.SequenceDatasetFacts, ranking.ImpressionDatasetFacts, graph.EdgeDatasetFacts),
    "increment": (recommend.SequenceIncrementFacts, RecordIncrementFacts, RecordIncrementFacts),
    "item_features": (recommend.CatalogueFeatureFacts, ranking.VectorFeatureFacts, shared.FeatureFacts),
    "item_embeddings": (recommend.ItemEmbeddingFacts, shared.EmbeddingFacts, shared.NodeEmbeddingFacts),
    "evaluation": (recommend.RecommenderEvaluationFacts, ranking.RankerEvaluationFacts, RankEvaluationFacts),
    "bundle": (recommend.RecommenderBundleFacts, ranking.RankerBundleFacts, graph.GraphBundleFacts),
}


def stored(task, kind):
    return [Artifact.open(str(path.parent)) for path in STORES.glob(f"**/{task}/{kind}/*/{MANIFEST}")]


@pytest.mark.parametrize("kind", [*SHARED, *BY_TASK])
def test_facts_are_written_as_they_were_stored(kind):
    found = [(number, artifact) for number, task in enumerate(TASKS) for artifact in stored(task, kind)]
    assert found
    for number, artifact in found:
        model = SHARED.get(kind) or BY_TASK[kind][number]
        if kind == "item_features" and not artifact.inputs:
            model = shared.FeatureFacts
        assert model.of(artifact).model_dump(mode="json", exclude_unset=True) == artifact.facts


def test_a_later_key_is_ignored_and_a_missing_one_is_damage():
    artifact = stored("ranker", "parent")[0]

    def having(**facts):
        return replace(artifact, manifest=artifact.manifest.model_copy(update={"facts": facts}))

    assert shared.ParentFacts.of(having(parent=None, reason="None passed.", later=1)).reason == "None passed."
    with pytest.raises(PipelineError, match=f"{artifact.version} is damaged"):
        shared.ParentFacts.of(having(parent=None))
