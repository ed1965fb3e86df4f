from pathlib import Path

import pytest

from rec_pipeline.errors import InputError, StoppedError
from rec_pipeline.lifecycle.tuning import check_space, tune
from rec_pipeline.tasks.registry import open_pipeline

SPACE = "tune.space={train.optimizer.rate: {low: 1.0e-6, high: 0.02, log: true}, model.block: [plain, ligr]}"


def search(lab, store, *overrides, stop_at=None):
    """Gives the trials, and the jobs that were launched."""
    jobs = []

    def launch(job, poll):
        jobs.append(job)
        if len(jobs) == stop_at:
            return lab.pool(job, ["tests.hooks:stop_after", 7])
        answers = lab.pool(job)
        poll()  # The pool cannot be polled while it works, but the last snapshot is still there.
        return answers

    def configure(*more):
        return lab.project(store, "train.epochs=3", "tune.startup_trials=2", SPACE, *overrides, *more)

    return tune(open_pipeline(configure(), store, launch), configure, lab.dataset(store)), jobs


def test_a_search_prunes_resumes_and_never_sees_the_test(lab):
    unbroken, _ = search(lab, lab.new_store(), "tune.trials=8")
    assert {trial.state for trial in unbroken} == {"complete", "pruned"}
    assert all(
        len(trial.scores) <= 3 and 1e-6 <= trial.settings["train.optimizer.rate"] <= 0.02
        for trial in unbroken
    )

    store = lab.new_store()
    for shard in Path(lab.dataset(store).folder).glob("test/*"):
        shard.unlink()
    with pytest.raises(StoppedError):
        search(lab, store, "tune.trials=4", stop_at=2)
    resumed, jobs = search(lab, store, "tune.trials=8")
    assert resumed == unbroken and len(jobs) == 7
    assert store.open("checkpoint", resumed[1].checkpoint).facts["resumed_from_step"] == 7


def test_a_trial_with_impossible_settings_fails_alone(lab):
    trials, _ = search(
        lab, lab.new_store(), "tune.trials=4", "tune.startup_trials=4", "tune.space={model.heads: [1, 3]}"
    )
    assert {(trial.settings["model.heads"], trial.state) for trial in trials} == {
        (1, "complete"),
        (3, "fail"),
    }


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{}", "tune.space is empty"),
        ("{model.widht: [8]}", "Did you mean width"),
        ("{train.warm.replay: [1, 2]}", "has no effect"),
        ("{split.seed: [1, 2]}", "cannot be searched"),
        ("{model.dropout: {low: 0.5, high: 0.1}}", "low below high"),
    ],
)
def test_a_bad_space_is_named(lab, space, message):
    store = lab.new_store()
    with pytest.raises(InputError, match=message):
        check_space(
            open_pipeline(lab.project(store)), lambda *more: lab.project(store, f"tune.space={space}", *more)
        )
