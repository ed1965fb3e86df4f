import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rec_pipeline.cli.admin import store_status
from rec_pipeline.cli.options import Source
from rec_pipeline.cli.outcomes import update_outcomes
from rec_pipeline.cli.views import show_status
from rec_pipeline.data.sequences import end_of
from rec_pipeline.data.synthetic_shop import LAST_DAY
from rec_pipeline.data.users import UserSet
from rec_pipeline.errors import PipelineError
from rec_pipeline.lifecycle import retention
from rec_pipeline.lifecycle.erasure import forget
from rec_pipeline.lifecycle.recommendations import refresh_lists
from rec_pipeline.lifecycle.report import write_report
from rec_pipeline.storage import files
from rec_pipeline.storage.current import current_lists, published
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.storage.verification import verify
from rec_pipeline.tasks.registry import open_pipeline
from tests.lifecycle.test_report import text_of
from tests.nights import DATES, NIGHTLY
from tests.traces import files_naming

DAYS = 10
LATEST = DATES[-1]


def outcomes(store, events=None, *overrides, as_of=None):
    return update_outcomes(
        Source.of(events=events and str(events), store=store.uri, overrides=overrides), as_of
    )


def seconds(day):
    return end_of(day) // 10**6


def expected(log, lists, day):
    """The number of users and their NDCG@10. This shop has no repeats."""
    known = log.loc[log["timestamp"] < seconds(day), "user_id"]
    period = log[log["timestamp"].between(seconds(day), seconds(day + timedelta(DAYS)) - 1)]
    ranks = period[period["user_id"].isin(known)].merge(lists, how="left").groupby("user_id")["rank"]
    scores = ranks.apply(
        lambda own: (1 / np.log2(own + 1)).sum() / (1 / np.log2(np.arange(len(own))[:10] + 2)).sum()
    )
    return len(scores), pytest.approx(scores.mean())


def lists_of(store, version):
    return read_parquet(store.open("recommendations", version), "part-00000.parquet").to_pandas()


def continued(lab, folder, rows):
    """The shop's log up to the latest lists' date, and then these rows over their period."""
    later = rows[["user_id", "item_id"]].assign(
        timestamp=seconds(LATEST) + np.arange(len(rows)) % DAYS * 86_400
    )
    pd.concat([lab.log().query(f"timestamp < {seconds(LATEST)}"), later]).to_csv(
        folder / "log.csv", index=False
    )
    return folder / "log.csv"


def test_lists_are_scored_once_their_period_is_over(lab, nights, anywhere):
    for path in filter(Path.is_file, Path(nights[0].store.uri).rglob("*")):
        name = path.relative_to(nights[0].store.uri)
        if name.parts[0] in ("recommendations", "publications", "promotions") or name.match("bundle/*/*"):
            files.create(f"{anywhere}/{name}", path.read_bytes())
    store = Store(anywhere)
    assert not outcomes(store, lab.events, as_of=DATES[0] + timedelta(DAYS - 1))["lists"]
    result = outcomes(store)
    assert result["waiting"] == [
        {"as_of": str(LATEST), "days": DAYS, "last_day": str(LATEST + timedelta(DAYS))}
    ]
    for one, run, day in zip(result["lists"], nights[:2], DATES[:2], strict=True):
        assert (one["as_of"], one["days"], one["bundle"]) == (str(day), DAYS, run.bundle.version)
        assert (one["users"], one["ndcg@10"]) == expected(lab.log(), lists_of(store, one["version"]), day)
        assert one["promised"]["ndcg@10"] == run.evaluation.facts["metrics"]["ndcg@10"]
    assert outcomes(store, lab.events) == result and len(store.all("outcomes")) == 2


def test_status_and_the_report_show_them_beside_the_promise(lab, nights, nights_store, capsys):
    first, second = outcomes(nights_store, lab.events)["lists"]
    show_status(store_status(lab.project(nights_store)))
    report = write_report(open_pipeline(lab.project(nights_store)), nights[-1].evaluation, nights[-1].verdict)
    shown, text = capsys.readouterr().out, text_of(report).partition("Did the lists work?")[2]
    figures = [first["as_of"], f"{first['ndcg@10']:.4f}", f"{first['promised']['ndcg@10']:.4f}"]
    assert all(figure in shown and figure in text for figure in figures)
    assert second["as_of"] in shown and second["as_of"] not in text, "its period ends after the report's date"


def test_a_fall_is_told_once_and_late_events_mend_it(lab, nights_store, tmp_path, webhook):
    lists, hook = pd.read_parquet(current_lists(nights_store)), f"automation.webhook={webhook.url}"
    ignoring = lists.query("rank == 1").assign(item_id="unlisted")
    for rows in (ignoring, ignoring, ignoring[1:]):
        fallen = outcomes(nights_store, continued(lab, tmp_path, rows), hook)["lists"][-1]
    [told] = [one for one in webhook.received if one["as_of"] == str(LATEST)]
    assert told["event"] == "outcome_fell" and "NDCG@10 of 0.0000" in told["text"] and fallen["fall"]
    whole = continued(lab, tmp_path, pd.concat([ignoring, lists.query("rank == 1")]))
    assert outcomes(nights_store, whole, hook)["lists"][-1]["fall"] is None


def test_the_lift_of_the_lists_that_stayed_published(lab, nights_store, tmp_path, capsys):
    """Shoppers buy an item of their list if it is a personalized one, and each buys something else."""

    def publish(*settings):
        refresh_lists(open_pipeline(lab.project(nights_store, *NIGHTLY, *settings), nights_store, lab.pool))

    publish("recommend.holdout=0.4", "recommend.lists=[for_you,new_to_you]")
    best = pd.read_parquet(current_lists(nights_store)).query("rank == 1")
    log = continued(lab, tmp_path, pd.concat([best.query("not holdout"), best.assign(item_id="other")]))
    one = outcomes(nights_store, log)["lists"][-1]
    assert (one["lift"]["held_out_users"], one["lift"]["events"]["difference"]) == (best["holdout"].sum(), 1)
    assert one["kinds"]["new_to_you"]["ndcg@10"] == pytest.approx(one["personalized"]["ndcg@10"])
    show_status(store_status(lab.project(nights_store)))
    assert "+1.0000 (+100.0%)" in capsys.readouterr().out
    publish()
    one = outcomes(nights_store, log)["lists"][-1]
    assert one["lift"] is None and one["version"] == published(nights_store)["version"]


def test_gc_keeps_lists_without_their_models_until_they_are_scored(lab, nights_store):
    def collect():
        retention.collect(open_pipeline(lab.project(nights_store, "retention={keep_days: 0, rollbacks: 0}")))
        assert not verify(nights_store).problems
        return [len(nights_store.all(kind)) for kind in ("bundle", "recommendations", "outcomes")]

    before = outcomes(lab.copy(nights_store), lab.events)
    assert collect() == [1, 3, 0]
    assert outcomes(nights_store, lab.events) == before
    assert collect() == [1, 1, 1]
    assert outcomes(nights_store, lab.events) == before


def test_erased_and_excluded_users_count_nowhere(lab, nights_store, tmp_path, caplog):
    first, log = outcomes(nights_store, lab.events)["lists"][0], lab.log()
    active = log[log["timestamp"].between(seconds(DATES[0]), seconds(DATES[1]))]["user_id"].unique()[:2]
    (tmp_path / "excluded.txt").write_text(active[0])
    forget(open_pipeline(lab.project(nights_store)), UserSet.of([active[1]]))
    assert outcomes(nights_store)["lists"][0] == first and "until the events are read again" in caplog.text
    one = outcomes(nights_store, lab.events, f"data.exclude_users={tmp_path}/excluded.txt")["lists"][0]
    rest = log[~log["user_id"].isin(active)]
    assert (one["users"], one["ndcg@10"]) == expected(rest, lists_of(nights_store, one["version"]), DATES[0])
    assert one["users"] == first["users"] - 2 and not files_naming(nights_store.uri, active[1])
    assert not files_naming(f"{nights_store.uri}/outcomes", active[0])


def test_figures_outlast_their_events(lab, nights_store, tmp_path):
    before = outcomes(nights_store, lab.events)
    lab.log().query(f"timestamp > {seconds(LAST_DAY - timedelta(9))}").to_csv(
        tmp_path / "log.csv", index=False
    )
    assert outcomes(nights_store, tmp_path / "log.csv") == before


def test_damaged_lists_are_not_scored(lab, nights_store):
    lists = nights_store.all("recommendations")
    shutil.copy(*(one.file("part-00000.parquet") for one in lists[1::-1]))
    with pytest.raises(PipelineError, match="does not match its checksum"):
        outcomes(nights_store, lab.events)
