import gc
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rec_pipeline
from rec_pipeline import InputError, Recommender
from rec_pipeline.config.loading import load_project
from rec_pipeline.lifecycle.dataset import read_events
from rec_pipeline.notebook.arguments import as_overrides, write_frame
from rec_pipeline.storage.champion import current_champion
from rec_pipeline.storage.current import current_lists
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipeline
from tests import readme
from tests.tasks.recommend.grocer import END, catalogue, events, item

LOG = events().loc[lambda log: log["timestamp"] < END]


def test_the_readme_gives_what_the_steps_give_on_files(grocer, fit_small):
    assert grocer.evaluation
    fit_small(store=grocer.lab.copy(grocer.store).uri, **{"train.refit_epochs": 0})
    [code], names = readme.blocks("python"), {"events": LOG, "items": catalogue()}
    exec(code, names)
    model, expected = names["model"], Recommender.load(grocer.bundle.uri).recommend(LOG)
    pd.testing.assert_frame_equal(
        *(one.sort_values(["user_id", "rank"], ignore_index=True) for one in (names["lists"], expected))
    )
    assert model.evaluation.metrics == grocer.evaluation.facts["metrics"]
    assert (
        model.evaluation.table.loc["ease", "ndcg@10"] == grocer.evaluation.facts["sources"]["ease"]["ndcg@10"]
    )
    assert "and promoted" in model.evaluation.report and "Passed the gate" in str(model.evaluation)

    asked = model.recommend(users=["nobody", "user-001"], k=3)
    assert asked["item_id"].tolist() == [
        *model.trending(3)["item_id"],
        *expected.query("user_id == 'user-001'")["item_id"][:3],
    ]


def test_in_a_store_a_model_is_promoted_unless_the_gate_turns_it_away(grocer, fit_small):
    assert grocer.evaluation
    store = grocer.lab.copy(grocer.store)
    fit_small(store=store.uri, **{"train.refit_epochs": 0})
    with pytest.warns(UserWarning, match="would not let this model go live.*10,000"):
        turned_away = rec_pipeline.fit(LOG, catalogue(), {"gate.min_users": 10_000})
    assert not turned_away.evaluation.passed and len(turned_away.recommend(users=["user-001"])) == 10
    assert not current_champion(store)

    model = rec_pipeline.fit(LOG, catalogue())
    assert current_champion(store).bundle == model.version
    assert set(pd.read_parquet(current_lists(store))["user_id"]) == set(LOG["user_id"])
    bundle = store.location("bundle", model.version)
    assert Recommender.load(bundle).evaluation.metrics == model.evaluation.metrics
    with pytest.raises(InputError, match="holds a bundle of a store"):
        model.save(bundle)


def test_a_saved_model_outlives_its_temporary_store(fit_small, tmp_path, bucket):
    fit_small(**{"recommend.sources": ["buy_again"], "train.max_steps": 1, "train.refit_epochs": 0})
    (blocked := tmp_path / "blocked.txt").write_text(item(0))
    model = rec_pipeline.fit(LOG, settings={"recommend.block_items": blocked, "gate.baseline_tolerance": 1})
    lists, figures = model.recommend(LOG), model.evaluation.model_dump()
    assert item(0) not in set(lists["item_id"])
    for place in (tmp_path / "model", tmp_path / "model", f"{bucket}/model"):
        model.save(place)
    assert len(list((tmp_path / "model").iterdir())) == 2
    assert not any(
        b"user-001" in one.read_bytes() for one in (tmp_path / "model").rglob("*") if one.is_file()
    )
    store = Path(model._bundle.artifact.uri).parents[1]
    del model
    gc.collect()
    assert not store.exists()

    for place in (tmp_path / "model", f"{bucket}/model"):
        again = Recommender.load(place, block=[item(0)])
        pd.testing.assert_frame_equal(again.recommend(LOG), lists)
        assert again.evaluation.model_dump() == figures and len(again.together([item(1)], 3)) == 3
    with pytest.raises(InputError, match="holds no histories"):
        again.recommend()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["events.csv"], "events must be a DataFrame, not a str"),
        ([LOG[:0]], "events is empty"),
        ([LOG.set_axis([*LOG.columns[:-1], "price"], axis=1)], "several columns named price"),
        ([LOG[["user_id", "timestamp"]]], "^The frame `events` has no item column"),
        ([LOG, catalogue()[["title", "price"]]], "^The frame `items` has no item column"),
        ([LOG.assign(timestamp=LOG["timestamp"].where(LOG.index % 2 > 0))], "rejected|could not be read"),
        ([LOG, None, {"train.epoch": 1}], "Did you mean epochs"),
        ([LOG, None, ["train.epochs=1"]], "settings must be a mapping"),
        ([LOG, None, {"train.epochs": object()}], "train.epochs cannot be"),
        ([LOG, None, {"data.events": "log.csv"}], "settings has data.events"),
        ([LOG, None, {"model.kind": "masknet"}], "fit makes one recommender"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(InputError, match=message):
        rec_pipeline.fit(*arguments)
    assert not list(tmp_path.iterdir())


def test_settings_take_python_values_and_the_text_of_set():
    given = {
        "store": Path("/models/a [b]"),
        "train.epochs": np.int64(3),
        "train.optimizer.rate": 1e-5,
        "train.early_stopping": {"patience": None},
        "recommend.filter_seen": False,
        "recommend.filters": ["size:007", "name:é, 'b'"],
        "recommend.sources": "[ease, model]",
        "evaluation.cutoffs": np.array([5, 20]),
    }
    project = load_project(overrides=[*as_overrides(given).values()])
    assert (project.store, project.train.epochs, project.train.optimizer.rate) == ("/models/a [b]", 3, 1e-5)
    assert project.train.early_stopping.patience is None and project.recommend.filter_seen is False
    assert project.recommend.filters == ("size:007", "name:é, 'b'")
    assert (project.recommend.sources, project.evaluation.cutoffs) == (("ease", "model"), (5, 10, 20))


TIMES = pd.to_datetime(["2024-03-01", "2024-03-02", "2024-03-03"])
PLAIN = pd.DataFrame({"user_id": ["1", "2", "2"], "item_id": ["7", "8", "9"], "timestamp": TIMES})
ODD = {
    "floats": PLAIN.assign(user_id=[1.0, 2.0, 2.0], item_id=np.array([7, 8, 9], np.float16)),
    "mixed": PLAIN.assign(user_id=[1, "2", 2.0], item_id=[Decimal(7), "8", np.int8(9)]),
    "categories": PLAIN.astype("category").assign(user_id=pd.Categorical([1, "2", 2])),
    "nullable": PLAIN.astype({"user_id": "Int64", "item_id": "string"}),
    "arrow dtypes": PLAIN.convert_dtypes(dtype_backend="pyarrow"),
    "sparse": PLAIN.assign(item_id=pd.arrays.SparseArray([7, 8, 9])),
    "zone": PLAIN.assign(timestamp=TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "periods": PLAIN.assign(timestamp=TIMES.to_period("D")),
    "dates": PLAIN.assign(timestamp=TIMES.date),
    "times as index": PLAIN.drop(columns="timestamp").set_axis(TIMES),
    "named index": PLAIN.set_index(["user_id", "item_id"]),
    "index and column": PLAIN.set_index("user_id", drop=False),
    "other columns": PLAIN.assign(
        a=[1j] * 3, b=[{}] * 3, c=[object()] * 3, d=[2**70] * 3, e=[uuid.uuid4()] * 3, f=[[1], "x", None]
    ).rename(columns={"a": 0}),
    "arrow": pa.Table.from_pandas(PLAIN),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_frames_give_the_same_events(name, tmp_path):
    write_frame(ODD[name], "events", path := tmp_path / "events.parquet")
    project = load_project(overrides=[f"store={tmp_path}/store", f"data.events={path}"])
    [part] = read_events(open_pipeline(project, Store(project.store))).parts(TIMES[-1].date())
    found = pd.read_parquet(part)[["user_id", "item_id", "time"]].to_numpy().tolist()
    assert found == [[user, own, time.timestamp() * 10**6] for user, own, time in PLAIN.to_numpy()]
