"""Each setting of the loop, shown by its effect on the weights."""

import math

import numpy as np
import pytest

from rec_pipeline.config.optimization import ConstantSchedule, DecaySchedule, PiecewiseSchedule
from rec_pipeline.config.train import EarlyStopping
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.training.history import History, Validation
from rec_pipeline.training.rates import schedule_factor
from tests.lab import ONLY_LAST_VALIDATED, PLAIN_SGD, STEPS_PER_EPOCH, STRATEGIES, assert_same_weights

ONE_STEP = (*PLAIN_SGD, "train.max_steps=1")
TABLE = "tables.item"
each_strategy = pytest.mark.parametrize("strategy", ["single", "ddp", "torchrec", "zero1", "zero2", "zero3"])


@pytest.fixture(scope="module")
def update(lab):
    """What one step of SGD adds to each parameter."""
    start = lab.reference(*ONE_STEP, "train.optimizer.rate=1e-30", "train.table_optimizer.rate=1e-30").weights

    def of(*overrides):
        weights = lab.reference(*ONE_STEP, *overrides).weights
        return {name: weights[name] - start[name] for name in weights}

    of.start = start
    return of


def assert_scaled(changed, plain, factor):
    for name, values in plain.items():
        assert np.abs(values).max() > 1e-5, name
        np.testing.assert_allclose(changed[name], factor(name) * values, atol=3e-7, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (ConstantSchedule(warmup_steps=4), [0.25, 0.5, 0.75, 1, 1, 1]),
        (DecaySchedule(kind="linear", warmup_steps=2), [0.5, 1, 1, 0.75, 0.5, 0.25]),
        (DecaySchedule(kind="cosine", final_factor=0.2), [1, 0.9464, 0.8, 0.6, 0.4, 0.2536]),
        (
            PiecewiseSchedule(kind="piecewise", warmup_steps=2, factors={5: 0.01, 3: 0.1}),
            [0.5, 1, 1, 0.1, 0.1, 0.01],
        ),
    ],
)
def test_schedules(schedule, expected):
    assert [schedule_factor(schedule, done, 6) for done in range(6)] == pytest.approx(expected, abs=1e-4)


@each_strategy
def test_warm_up_reaches_the_dense_and_the_fused_optimizer(update, strategy):
    assert_scaled(update(*STRATEGIES[strategy], "train.schedule.warmup_steps=4"), update(), lambda name: 0.25)


@each_strategy
def test_clipping_by_norm(update, strategy):
    norm = math.sqrt(sum((values**2).sum() for name, values in update().items() if name != TABLE)) / 0.1
    clipped = update(*STRATEGIES[strategy], f"train.clip_norm={norm / 5}")
    assert_scaled(clipped, update(), lambda name: 1 if name == TABLE else 0.2)


@each_strategy
def test_clipping_tables_by_value(update, strategy):
    ranks = 1 if strategy == "single" else 2
    clipped = update(*STRATEGIES[strategy], "train.table_optimizer.clip_value=0.001")
    assert np.abs(update()[TABLE]).max() > 0.001
    assert np.abs(clipped[TABLE]).max() == pytest.approx(0.1 * 0.001 * ranks, rel=1e-3)


@each_strategy
def test_rates_and_freezing_by_the_longest_prefix(update, strategy):
    groups = (
        "[{prefix: encoder.blocks, rate_multiplier: 3}, {prefix: encoder.blocks.0.attention, frozen: true},"
        " {prefix: tables, rate_multiplier: 0.5}]"
    )

    def factor(name):
        return 0 if "attention" in name else 3 if "blocks" in name else 0.5 if name == TABLE else 1

    assert_scaled(update(*STRATEGIES[strategy], f"train.groups={groups}"), update(), factor)


@pytest.mark.parametrize("strategy", ["single", "torchrec"])
@pytest.mark.parametrize("prefix", ["tables.item", "encoder"])
def test_freezing_all_tables_or_all_else(update, strategy, prefix):
    changed = update(*STRATEGIES[strategy], f"train.groups=[{{prefix: {prefix}, frozen: true}}]")
    assert_scaled(changed, update(), lambda name: not name.startswith(prefix))


@pytest.mark.parametrize("strategy", ["single", "zero3"])
def test_weight_decay_and_its_exceptions(update, strategy):
    settings = ("train.optimizer.weight_decay=0.5", "train.groups=[{prefix: encoder.norm, weight_decay: 0}]")
    decayed, plain = update(*STRATEGIES[strategy], *settings), update()
    for name in plain:
        share = 0 if name.startswith(("encoder.norm", TABLE)) else 0.1 * 0.5
        np.testing.assert_allclose(decayed[name], plain[name] - share * update.start[name], atol=1e-6)


def test_adams_first_step_is_its_rate_and_its_betas_shape_the_later_ones(lab, update):
    first = update("train.optimizer.kind=adamw", "train.optimizer.rate=0.01")["encoder.norm.weight"]
    np.testing.assert_allclose(first, 0.01 * np.sign(update()["encoder.norm.weight"]), rtol=0.01)
    assert lab.train("train.optimizer.betas=[0.5, 0.6]").sha != lab.reference().sha


def test_a_prefix_that_matches_nothing_is_refused(lab):
    with pytest.raises(InputError, match=r"starts with 'decoder'.*encoder\.positions"):
        lab.train("train.groups=[{prefix: decoder, frozen: true}]")


@pytest.mark.parametrize("strategy", ["single", "torchrec", "zero3"])
def test_activation_checkpointing_recomputes_and_changes_nothing(lab, strategy, tmp_path):
    settings = (*STRATEGIES[strategy], "train.max_steps=3")
    recomputed = lab.train(
        *settings, "compute.activation_checkpointing=true", hook=["count_block_calls", tmp_path]
    )
    assert (tmp_path / "calls").read_text() == "6"
    assert recomputed.sha == lab.train(*settings).sha


@pytest.mark.slow
def test_compiled_blocks_give_the_same_weights(lab, tmp_path):
    settings = (*PLAIN_SGD, ONLY_LAST_VALIDATED)
    compiled = lab.train(*settings, "compute.compile=true", hook=["count_compilations", tmp_path])
    assert int((tmp_path / "graphs").read_text()) >= 1
    assert_same_weights(compiled, lab.reference(*settings))


def validated(trained):
    return [validation["step"] for validation in trained.facts["history"]["validations"]]


def test_max_steps_and_when_validation_happens(lab):
    assert validated(lab.train("train.epochs=5", "train.validate_every_epochs=2")) == [10, 20, 25]
    by_steps = lab.train("train.max_steps=7", "train.validate_every_steps=3")
    assert (validated(by_steps), by_steps.facts["steps"], by_steps.facts["train"]["epochs"]) == (
        [3, 6, 7],
        7,
        2,
    )


@pytest.mark.parametrize(
    ("settings", "epochs"), [("patience=2", 3), ("patience=null", 7), ("min_epochs=7", 7)]
)
def test_early_stopping_keeps_the_best(lab, settings, epochs):
    plateau = "train.schedule={kind: piecewise, factors: {5: 0}}"
    trained = lab.train("train.epochs=7", plateau, f"train.early_stopping.{settings}")
    assert trained.facts["steps"] == epochs * STEPS_PER_EPOCH
    assert trained.facts["best"]["step"] == STEPS_PER_EPOCH


@pytest.mark.parametrize(
    ("given", "usual", "ended"), [(None, 0, False), (None, 0.01, True), (0, 0.01, False)]
)
@pytest.mark.parametrize("scores", [(0.5, 0.6, 0.602, 0.604), (-0.7, -0.6, -0.598, -0.596)])
def test_a_gain_that_is_too_small_does_not_renew_the_patience(scores, given, usual, ended):
    validations = [Validation(step=step, metrics={"ndcg@10": one}) for step, one in enumerate(scores, 1)]
    history = History(step=4, validations=validations)
    assert history.out_of_patience(EarlyStopping(patience=2, min_gain=given), 1, usual) is ended
    assert history.best("ndcg@10").step == 4


def test_the_weights_are_those_that_were_best_on_the_chosen_metric(lab):
    ruined_later = (
        "train.schedule={kind: piecewise, factors: {15: 300}}",
        "train.early_stopping.metric=mrr@3",
    )
    trained = lab.train("train.epochs=4", *ruined_later)
    scores = {one["step"]: one["metrics"]["mrr@3"] for one in trained.facts["history"]["validations"]}
    best = max(scores, key=scores.get)
    assert trained.facts["best"]["step"] == best < 20
    assert trained.sha == lab.train("train.epochs=4", *ruined_later, f"train.max_steps={best}").sha


def test_the_seed_and_the_window_decide_the_weights(lab):
    assert lab.train().sha == lab.reference().sha
    assert (
        len({lab.reference().sha, lab.train("train.seed=1").sha, lab.train("train.window=random").sha}) == 3
    )


def test_a_loss_that_is_not_finite_stops_all_ranks_before_any_backward_pass(lab, tmp_path):
    store = lab.new_store()
    with pytest.raises(PipelineError, match="The loss is nan at step 3"):
        lab.train(*STRATEGIES["torchrec"], store=store, hook=["nan_loss_at", 3, tmp_path])
    assert not list(tmp_path.iterdir())
    assert not store.all("checkpoint")


def test_collapsed_vectors_stop_the_run(lab):
    with pytest.raises(PipelineError, match="item vectors have collapsed"):
        lab.train("train.table_optimizer.rate=1e-6", hook=["equal_item_vectors"])
