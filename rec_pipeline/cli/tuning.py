"""`tune`: the search, and its best settings as they would stand in a project file."""

from datetime import date
from typing import Any

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.terminal import showing_progress
from rec_pipeline.errors import PipelineError
from rec_pipeline.lifecycle.dataset import dataset_as_of
from rec_pipeline.lifecycle.tuning import check_space, tune
from rec_pipeline.tasks.registry import open_pipeline


def search_settings(source: Source, wanted: date | None) -> dict[str, Any]:
    project = source.load()
    check_space(pipeline := open_pipeline(project), lambda *more: source.plus(*more).load())
    with showing_progress():
        with pipeline.store.undoing_on_bad_input():
            dataset = dataset_as_of(pipeline, wanted)
        trials = tune(pipeline, lambda *more: source.plus(*more).load(), dataset)
    if not (complete := [trial for trial in trials if trial.state == "complete"]):
        raise PipelineError(f"No trial finished. The last one's problem: {trials[-1].problem}")
    best = max(complete, key=lambda trial: trial.scores[-1])
    nested: dict[str, Any] = {}
    for key, value in best.settings.items():
        *sections, name = key.split(".")
        holder = nested
        for section in sections:
            holder = holder.setdefault(section, {})
        holder[name] = value
    return {
        "metric": project.train.early_stopping.metric,
        "score": best.scores[-1],
        "settings": nested,
        "checkpoint": best.checkpoint,
        "trials": [
            {"state": one.state, "settings": one.settings, "score": one.scores[-1] if one.scores else None}
            for one in trials
        ],
    }
