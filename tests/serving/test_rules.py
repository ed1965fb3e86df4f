import json
from pathlib import Path

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from rec_pipeline.cli.inference import recommend_for
from rec_pipeline.cli.main import app
from rec_pipeline.cli.options import Source
from rec_pipeline.cli.overrides import load_for
from rec_pipeline.config.loading import load_project
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.promotion import promote_by_hand, roll_back
from rec_pipeline.serving.api import create_app
from rec_pipeline.storage.current import current_lists
from rec_pipeline.tasks.registry import load_champion, open_pipeline
from tests.lab import TINY
from tests.nights import NIGHTLY

ITEMS = [f"sku-{number:04d}" for number in range(1, 41)]
GONE = "shopper-0001"


def store_alone(store, *overrides):
    return load_project(overrides=[f"store={store.uri}", "compute.device=cpu", *overrides])


def rule(folder, setting, ids):
    (folder / setting).write_text("\n".join(ids))
    return f"{setting}={folder / setting}"


def listed(store):
    """The items of the current lists, and whether the excluded user has one."""
    lists = pd.read_parquet(current_lists(store))
    return set(lists["item_id"]), GONE in set(lists["user_id"])


@pytest.fixture
def promote(lab, nights, nights_store):
    version = nights[-1].bundle.version
    return lambda *sets: promote_by_hand(
        open_pipeline(store_alone(nights_store, *sets), nights_store, lab.pool), version
    )


def test_each_rule_is_inherited_replaced_and_lifted_on_its_own(lab, nights_store, promote, tmp_path):
    promote(rule(tmp_path, "data.exclude_users", [GONE]))
    promote(rule(tmp_path, "recommend.allow_items", ITEMS[:8]))
    promote(rule(tmp_path, "recommend.block_items", ITEMS[:2]))
    assert listed(nights_store) == (set(ITEMS[2:8]), False)
    blocking = store_alone(nights_store, rule(tmp_path, "recommend.block_items", ITEMS[2:4]))
    roll_back(open_pipeline(blocking, nights_store, lab.pool))
    assert listed(nights_store) == (set(ITEMS[:2] + ITEMS[4:8]), False)
    Path(current_lists(nights_store)).unlink()
    promote("recommend.block_items=null")
    assert listed(nights_store) == (set(ITEMS[:8]), False)
    with pytest.raises(InputError, match="null to lift"):
        promote("data.exclude_users=")
    promote("data.exclude_users=null")
    assert listed(nights_store) == (set(ITEMS[:8]), True)


def test_recommend_and_a_running_server_inherit_what_they_are_not_given(nights_store, promote, tmp_path):
    project = store_alone(nights_store, rule(tmp_path, "recommend.block_items", ITEMS[:2]))
    reloader = load_champion(project)
    assert reloader.service.for_user(GONE, 10).personalized
    promote(rule(tmp_path, "data.exclude_users", [GONE]), rule(tmp_path, "recommend.allow_items", ITEMS[:8]))
    reloader.refresh()
    served, [shown] = reloader.service.for_user(GONE, 10), recommend_for(project, [GONE], 10)
    assert not served.personalized and shown["events"] == 0
    for rows in (served.items, shown["recommendations"]):
        assert {row["item_id"] for row in rows} == set(ITEMS[2:8])


def source(store, *overrides):
    return Source.of(store=store.uri, overrides=list(overrides))


@pytest.mark.parametrize("command", ["recommend", "serve", "promote", "rollback"])
def test_a_setting_is_read_is_true_of_the_model_already_or_is_refused(nights, command):
    store, version = nights[0].store, nights[0].checkpoint.version if command == "promote" else None
    ignored = ["recommend.filter_seen=false", "recommend={filter_seen: false}", "model.width=8"]
    ignored += ["data.lookback_days=3", "recommend.node_types=null", "gate.tolerance=0.1"]
    ignored += ["serve.max_k=5"] * (command != "serve")
    ignored += ["compute.device=cuda"] * (command in ("recommend", "serve"))
    for override in ignored:
        with pytest.raises(InputError, match=f"would have no effect on `{command}`"):
            load_for(command, source(store, override), version)
    as_run = [own for own in (*TINY, *NIGHTLY) if own not in ("split.kind=leave_one_out", "train.epochs=2")]
    fitting = source(store, *as_run, "recommend.filter_seen=true", "recommend.k=3", "data.exclude_users=null")
    assert load_for(command, fitting, version).recommend.k == 3


def test_recommend_and_serve_take_their_default_length_from_the_settings(nights):
    store = nights[0].store
    shown = CliRunner().invoke(
        app, ["recommend", "--store", store.uri, "--user", GONE, "--set", "recommend.k=3", "--json"]
    )
    assert len(json.loads(shown.stdout)["recommendations"]) == 3
    project = store_alone(store, "recommend.k=3")
    client = TestClient(create_app(load_champion(project), project.serve))
    assert len(client.get(f"/users/{GONE}/recommendations").json()["items"]) == 3


@pytest.mark.parametrize("count", [1, 3])
def test_a_file_of_misspelt_items_changes_nothing(nights_store, promote, tmp_path, count):
    before = listed(nights_store)
    with pytest.raises(InputError, match="blocked items has 'SKU-0001', which is known only as 'sku-0001'"):
        promote(rule(tmp_path, "recommend.block_items", [item.upper() for item in ITEMS[:count]]))
    assert listed(nights_store) == before
