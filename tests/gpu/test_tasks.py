"""Each task from training to the published lists. The CPU then scores the same weights again."""

from shutil import rmtree

import pandas as pd
import pytest

from rec_pipeline.lifecycle.evaluation import evaluate
from rec_pipeline.lifecycle.item_embeddings import embed_items
from rec_pipeline.lifecycle.recommendations import recommend_all
from rec_pipeline.storage.current import current_lists, publish
from rec_pipeline.storage.verification import verify
from rec_pipeline.tasks.registry import open_pipeline
from tests.backbones import PATIENTLY
from tests.gpu.device import CUDA, DEVICE
from tests.nights import BLENDED, DATES, NIGHTLY, night
from tests.records import PLAIN_SGD, assert_same_weights

pytestmark = pytest.mark.gpu

AS_BY_DEFAULT = (CUDA, "train.precision=auto")
MODELS = {
    "masknet": ("ranking", ()),
    "dlrm": ("ranking", ("model.kind=dlrm", "model.top=[32]")),
    "dcn": ("ranking", ("model.kind=dcn", "model.top=[32]", "model.rank=8")),
    "complex": ("graph", ()),
    "diagonal": ("graph", ("model.operator=diagonal", "model.sampling=in_batch")),
}


def assert_the_cpu_scores_alike(lab, run, in_bf16=False):
    """Language towers encode `in_bf16` on the GPU, and in fp32 on the CPU."""
    assert run.checkpoint.facts["placement"]["device"] == DEVICE.type
    assert run.obstacle is None and run.refit.facts["sane"] and not verify(run.store).problems
    store = lab.copy(run.store)
    for kind in ("item_embeddings", "evaluation", "recommendations", "current"):
        rmtree(f"{store.uri}/{kind}")
    compute = run.project.compute.model_copy(update={"device": "cpu"})
    project = run.project.model_copy(update={"store": store.uri, "compute": compute})
    embeddings = embed_items(
        open_pipeline(project, store, lab.pool), store.open("checkpoint", run.checkpoint.version)
    )
    metrics = evaluate(open_pipeline(project, store, lab.pool), embeddings).facts["metrics"]
    assert run.evaluation.facts["metrics"] == pytest.approx(metrics, abs=0.03 if in_bf16 else 0.005)

    publish(
        store,
        recommend_all(open_pipeline(project, store, lab.pool), store.open("bundle", run.bundle.version)),
    )
    ours, theirs = (pd.read_parquet(current_lists(own)) for own in (run.store, store))
    scores = ours.select_dtypes("floating").columns
    assert len(ours) and len(scores)
    pd.testing.assert_frame_equal(ours[scores], theirs[scores], atol=0.2 if in_bf16 else 1e-3)
    # Rounding can swap two near-equal scores.
    assert (ours.drop(columns=scores) == theirs.drop(columns=scores)).all(axis=1).mean() > (
        0.6 if in_bf16 else 0.99
    )


@pytest.mark.parametrize("model", ["sasrec", "ligr", "features", "hstu", "hllm"])
def test_a_retriever_learns_and_is_promoted(lab, retrievers, model):
    slowly = PATIENTLY if model in ("hstu", "hllm") else ()
    run = night(lab, lab.new_store(), DATES[-1], *slowly, *retrievers[model], *AS_BY_DEFAULT)
    assert run.verdict.facts["passed"], "it does not beat the most popular items"
    assert_the_cpu_scores_alike(lab, run, in_bf16=model == "hllm")


def test_a_blend_of_a_network_on_the_gpu_scores_as_on_the_cpu(lab):
    periods = ("split.validation_days=30", *BLENDED)
    run = night(lab, lab.new_store(), DATES[-1], *periods, *AS_BY_DEFAULT)
    store = lab.copy(run.store)
    for kind in ("blend", "evaluation"):
        rmtree(f"{store.uri}/{kind}")
    pipeline = open_pipeline(lab.project(store, *NIGHTLY, *periods), store, lab.pool)
    theirs = evaluate(pipeline, embed_items(pipeline, store.open("checkpoint", run.checkpoint.version)))
    ours, on_cpu = (one.facts["blend"]["validation"] for one in (run.evaluation, theirs))
    assert run.verdict.facts["passed"] and "blend" in ours
    assert ours == pytest.approx(on_cpu, abs=0.02)  # Two swapped candidates can change the trees.


def test_the_next_night_starts_from_the_champion(lab):
    store = lab.new_store()
    first, second = (night(lab, store, day, *AS_BY_DEFAULT) for day in DATES[:2])
    assert second.parent == first.checkpoint.version and second.verdict.facts["passed"]


@pytest.mark.parametrize("model", MODELS)
def test_a_ranker_or_a_graph_learns_and_is_promoted(lab, benches, model):
    task, settings = MODELS[model]
    run = benches[task].night(*settings, "train.epochs=8", *AS_BY_DEFAULT)
    if task == "ranking":
        assert run.metrics["auc"] > 0.8
    else:
        assert run.metrics["hits@10"] > 3 * run.evaluation.facts["baselines"]["popular"]["hits@10"]
    assert_the_cpu_scores_alike(lab, run)


@pytest.mark.parametrize("strategy", [(), ("compute.strategy=deepspeed", "compute.deepspeed.stage=3")])
@pytest.mark.parametrize("task", ["ranking", "graph"])
def test_weights_under_sgd_equal_the_cpus(benches, task, strategy):
    bench = benches[task]
    assert_same_weights(bench.trained(*PLAIN_SGD, *strategy, CUDA), bench.trained(*PLAIN_SGD))
