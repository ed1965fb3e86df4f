"""Makes lists with one of RecTools' models, on one thread, and prints them as JSON with its settings.

    PYTHONPATH=. .peers/rectools/bin/python benchmarks/peers/rectools_lists.py MODEL FOLDER

FOLDER has `past.csv` and `job.json`, as `benchmarks.next_period` writes them. Settings are chosen on the last
period of the past, one after another. `active_days` limits lists to the items with events in so many last
days. The period's popular items fill short lists.
"""

import json
import logging
import sys
from collections.abc import Callable
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from rectools.models import SASRecModel
from threadpoolctl import threadpool_limits

from benchmarks.peers.rectools_models import Fitted, Settings, als, ease, sasrec
from benchmarks.peers.rectools_two_stage import popular, two_stage
from benchmarks.period import NDCG, PAIR, Cut, K, Period, daily_events

EASE_TRIAL_ITEMS, EASE_ITEMS = 4000, 12_500
SASREC_TRIAL_SECONDS, SASREC_SECONDS = (60, 15), 180
# Small batches and a high rate, since the budget allows only a few epochs.
SASREC = {"n_factors": 64, "n_blocks": 2, "n_heads": 2, "n_negatives": 128, "batch_size": 32, "lr": 0.005}
HALF_LIVES = (60, 3, 15, 240, None)
# The search starts from the first value of each setting.
CHOICES: dict[str, dict[str, tuple[Any, ...]]] = {
    "ease": {
        "half_life": HALF_LIVES,
        "regularization": (200, 10, 50, 1000, 5000),
        "items": (EASE_TRIAL_ITEMS,),
    },
    "als": {
        "half_life": HALF_LIVES,
        "regularization": (10, 0.1, 100),
        "alpha": (10, 3, 40),
        "factors": (64, 16, 256),
    },
    "sasrec": {"train_cpu_seconds": SASREC_TRIAL_SECONDS} | {name: (one,) for name, one in SASREC.items()},
    "two_stage": {"reranker": ("classifier", "ranker"), "label_periods": (1, 3)},
}


def recommend(
    fitted: Fitted, events: pd.DataFrame, users: pd.Index, cut: Cut, active_days: int | None
) -> pd.DataFrame:
    active = events.loc[events["age"] <= active_days, "item_id"].unique() if active_days else None
    parts = [
        model.recommend(users, dataset, K, cut.new_only, items, on_unsupported_targets="ignore")
        for (model, dataset), items in ((fitted, active), (popular(events, cut.days), None))
    ]
    lists = pd.concat(parts, ignore_index=True)[PAIR].drop_duplicates().groupby("user_id").head(K)
    return lists.assign(rank=lists.groupby("user_id").cumcount() + 1)


def choose(
    fit: Callable[..., Fitted], choices: dict[str, tuple[Any, ...]], period: Period
) -> tuple[Settings, int | None, float]:
    """The settings and the `active_days` that do best in that period, and their NDCG."""
    events, cut = daily_events(period.past, period.cut.time), period.cut

    @cache
    def trial(**settings: Any) -> tuple[float, int | None]:
        lists = partial(recommend, fit(events, **settings), events, period.users, cut)
        # The reranker learned on candidates from all items, and knows their ages.
        windows = (None,) if "reranker" in settings else (None, cut.days, 1)
        return max(((period.score(lists(days))[NDCG], days) for days in windows), key=lambda one: one[0])

    best = {name: values[0] for name, values in choices.items()}
    for name, values in choices.items():
        best = max((best | {name: value} for value in values), key=lambda settings: trial(**settings)[0])
    ndcg, active_days = trial(**best)
    return best, active_days, ndcg


def at_full_size(settings: Settings) -> Settings:
    """Trials are smaller than the final fit. SASRec gets its whole budget unless the shorter trial won."""
    if "items" in settings:
        return settings | {"items": EASE_ITEMS}
    if settings.get("train_cpu_seconds") == max(SASREC_TRIAL_SECONDS):
        return settings | {"train_cpu_seconds": SASREC_SECONDS}
    return settings


def training_facts(model: SASRecModel) -> Settings:
    trainer = model.fit_trainer
    epochs = round(trainer.global_step / trainer.num_training_batches, 1)
    return {"training": {"epochs": epochs, "length": model.session_max_len, "loss": model.loss}}


def make_lists(name: str, past: pd.DataFrame, job: dict[str, Any]) -> dict[str, Any]:
    cut = Cut(date.fromisoformat(job["as_of"]), job["days"], job["new_only"])
    if name == "two_stage":
        fit = partial(two_stage, cut=cut, chosen=as_sources(job["chosen"]))
    else:
        fit = {"ease": ease, "als": als, "sasrec": sasrec}[name]
    settings, active_days, ndcg = choose(fit, CHOICES[name], Period(past, cut.earlier()))
    settings, events = at_full_size(settings), daily_events(past, cut.time)
    fitted = fit(events, **settings)
    lists = recommend(fitted, events, pd.Index(job["users"]), cut, active_days)
    result = {"settings": settings, "active_days": active_days, "ndcg_before": ndcg}
    return result | (training_facts(fitted[0]) if name == "sasrec" else {}) | {"lists": lists.to_dict("list")}


def as_sources(chosen: dict[str, Settings]) -> dict[str, Settings]:
    """The two-stage model fits each source many times, so its EASE stays at the size of the trials."""
    return chosen | {"ease": chosen["ease"] | {"items": EASE_TRIAL_ITEMS}}


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    past = pd.read_csv(folder / "past.csv", dtype=dict.fromkeys(PAIR, str), parse_dates=["timestamp"])
    with threadpool_limits(1):
        print(json.dumps(make_lists(name, past, json.loads((folder / "job.json").read_text()))))


if __name__ == "__main__":
    main()
