"""The commands that look after a store."""

from pathlib import Path

import pandas as pd
import yaml

from rec_pipeline.data.synthetic_shop import FIRST_DAY, LAST_DAY
from tests.command import contents, invoke, invoke_json, sets
from tests.lab import TINY
from tests.nights import DATES, NIGHTLY


def project(lab, store, *more):
    return ["--events", lab.events, "--items", lab.items, "--store", store.uri, *sets(*TINY, *NIGHTLY, *more)]


def test_a_backfill_skips_what_exists_goes_on_after_a_failure_and_raises_alerts(
    lab, nights, nights_store, webhook
):
    """The first date lies before the first partition, and the last one's model is turned away."""
    settings = (f"data.first_date={DATES[2]}", f"automation.webhook={webhook.url}", "gate.min_users=10000")
    arguments = [
        "backfill",
        "--from",
        DATES[1],
        "--to",
        LAST_DAY,
        "--every",
        7,
        *project(lab, nights_store, *settings),
    ]
    failed, existing, new = invoke_json(*arguments, status=1)["dates"]
    assert "first_date" in failed["error"] and existing["checkpoint"]["reused"]
    assert (new["as_of"], new["checkpoint"]["parent"]) == (str(LAST_DAY), nights[2].checkpoint.version)
    assert not new["promoted"] and new["bundle"].endswith(nights[2].bundle.version)
    told = [(message["event"], message["as_of"]) for message in webhook.received]
    assert told == [
        ("run_failed", str(DATES[1])),
        *(("model_rejected", str(day)) for day in (DATES[2], LAST_DAY)),
    ]
    scored = invoke_json("status", "--store", nights_store.uri)["outcomes"]["lists"]
    assert [one["as_of"] for one in scored] == list(map(str, DATES[:2]))
    assert all(f"{one['ndcg@10']:.4f}" in Path(new["report"]).read_text() for one in scored)
    assert "is after" in invoke("backfill", "--from", LAST_DAY, "--to", FIRST_DAY, status=2).stderr


def test_status_rollback_promote_and_gc(nights, nights_store):
    store = ["--store", nights_store.uri]
    latest = invoke_json("status", *store)
    lists = pd.read_parquet(latest["recommendations"])
    assert latest["champion"]["checkpoint"] == nights[2].checkpoint.version and latest["stale"]

    assert f"champion is checkpoint {nights[1].checkpoint.version}" in invoke("rollback", *store).stdout
    assert not pd.read_parquet(latest["recommendations"]).equals(lists)
    again = invoke_json("promote", nights[2].checkpoint.version, *store)
    assert [entry["action"] for entry in again["history"][3:]] == ["rollback", "promote"]
    assert pd.read_parquet(latest["recommendations"]).equals(lists)

    before, rule = contents(nights_store.uri), sets("retention.keep_days=0", "retention.rollbacks=0")
    planned = invoke_json("gc", "--dry-run", *store, *rule)["removed"]
    assert contents(nights_store.uri) == before
    assert f"Removed {len(planned)} folders" in invoke("gc", *store, *rule).stdout
    assert len(nights_store.all("bundle")) == 1
    shown = invoke("outcomes", *store).stdout
    assert all(str(day) in shown for day in DATES) and "promised" in shown


def test_tune_prints_yaml(lab):
    search = ("tune.space={model.dropout: {low: 0.1, high: 0.3}}", "tune.trials=1", "train.epochs=1")
    best = yaml.safe_load(invoke("tune", *project(lab, lab.new_store(), *search)).stdout)
    assert 0.1 <= best["model"]["dropout"] <= 0.3
