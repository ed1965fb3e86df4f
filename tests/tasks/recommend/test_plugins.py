import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch

from rec_pipeline import InputError, Recommender
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.plugins import installed
from rec_pipeline.tasks.recommend.nightly_lists import _renumbered_reasons
from rec_pipeline.tasks.recommend.sources.base import REASONS, reason_names
from rec_pipeline.tasks.recommend.sources.counts import Counts
from rec_pipeline.tasks.recommend.sources.network.model import QueryModel
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec
from rec_pipeline.tasks.recommend.sources.registry import source_class
from rec_pipeline.tasks.recommend.sources_step import count_sources
from rec_pipeline.tasks.registry import open_pipeline
from rec_pipeline.testing.source import SourceContract
from tests import readme
from tests.plugins import installing, write_package
from tests.tasks.recommend.grocer import END, SETTINGS, Run, events

DECAY = ("model.kind=plugin", "model.encoder=decay")
CPU = torch.device("cpu")


@pytest.fixture(scope="class")
def package(tmp_path_factory):
    with installing(folder := write_package(tmp_path_factory.mktemp("site-packages"))):
        yield folder


def spec_of(*overrides):
    return NetworkSpec.from_settings(load_project(overrides=[*DECAY, *overrides]).model, None)


@pytest.mark.usefixtures("package")
class TestReplenishment(SourceContract):
    name = "replenishment"


@pytest.mark.usefixtures("package")
class TestVersions:
    def test_a_source_is_counted_anew_and_old_counts_are_refused(self, lab, monkeypatch):
        run = Run(lab, events(40), "recommend.sources=replenishment")
        old = run.sources
        assert count_sources(run.pipeline, run.dataset) == old
        monkeypatch.setattr(source_class("replenishment"), "version", 2)
        new = count_sources(run.pipeline, run.dataset)
        assert new.version != old.version and Counts.load(new, END * 10**6, ["replenishment"])
        with pytest.raises(InputError, match=r"Version 1 of the source .* version 2 is installed"):
            Counts.load(old, END * 10**6, ["replenishment"])

    def test_an_encoder_is_trained_anew_and_old_weights_are_used_if_they_fit(self, monkeypatch, caplog):
        old = spec_of("model.options.half_life=0.5")
        model = QueryModel(old)
        assert model.encoder.rate == pytest.approx(2 * np.log(2), rel=1e-3)
        monkeypatch.setattr(type(model.encoder), "version", 2)
        new = spec_of("model.options.half_life=0.5")
        assert new.settings != old.settings and new.shape != old.shape
        assert QueryModel.restored(old, model.state_dict(), CPU) and "version 2 is installed" in caplog.text
        with pytest.raises(InputError, match=r"version 1 of the encoder 'decay'.* do not fit"):
            QueryModel.restored(old, {}, CPU)

    @pytest.mark.parametrize("option", ["half_life=soon", "halflife=2"])
    def test_a_bad_option_is_named(self, option):
        with pytest.raises(InputError, match=f"model.options.{option.partition('=')[0]}: .* takes half_life"):
            spec_of(f"model.options.{option}")

    def test_stored_reasons_keep_their_names_when_other_plugins_come_and_go(self):
        schema = pa.schema([], {"reasons": ",".join([*REASONS, "gone", "replenishment"])})
        names = [reason_names()[number] for number in _renumbered_reasons(schema)]
        assert names == [*REASONS, "unknown", "replenishment"]


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("own", "no_such_module:Own", "cannot be imported from no_such_module:Own. ModuleNotFoundError"),
        ("own", "json:JSONDecoder", "must be a class with a `version`"),
        ("own", "replenishment:Replenishment", "with that `name`"),
        ("popular", "replenishment:Replenishment", "cannot be named 'popular'"),
        ("replenishment", "other:Own", "Several packages register"),
    ],
)
def test_a_broken_plugin_is_named_before_any_work(name, target, message, tmp_path):
    write_package(write_package(tmp_path), f"[rec_pipeline.sources]\n{name} = {target}", "other")
    with installing(tmp_path), pytest.raises(InputError, match=message):
        project = load_project(overrides=[f"store={tmp_path}/store", f"recommend.sources={name}"])
        open_pipeline(project).task.check_inputs(project)


def test_a_plugin_that_is_not_installed_is_named():
    with pytest.raises(InputError, match=r"encoder 'decay' is not installed.* rec_pipeline.encoders"):
        load_project(overrides=DECAY)


NOTEBOOK = f"""
import sys
import rec_pipeline
from rec_pipeline import progress
from rec_pipeline.testing.grocer import catalogue, events

settings = dict(one.split("=") for one in {(*SETTINGS, *DECAY)!r})
settings["recommend.sources"] = ["model", "trending", "replenishment"]
updates = []
with progress.listening(updates.append):
    model = rec_pipeline.fit(events(), catalogue(), settings)
model.save("model")
assert "replenishment" in set(model.recommend(reasons=True)["source"])
assert "Training" in {{one.stage for one in updates}} and "dagster" not in sys.modules
"""


@pytest.mark.slow
def test_both_reach_real_ranks_from_a_notebook_and_the_saved_model_needs_them(tmp_path):
    with installing(folder := write_package(tmp_path / "site-packages")):
        subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, check=True, timeout=550)
        scores = Recommender.load(tmp_path / "model").evaluation.table["ndcg@10"]
        assert scores["lists"] > scores["replenishment"] > scores["popular"] and scores["model"] > 0
        (folder / "shop_plugins-1.0.dist-info/entry_points.txt").write_text(
            "[rec_pipeline.sources]\nreplenishment = replenishment:Replenishment"
        )
        installed.cache_clear()
        with pytest.raises(InputError, match="The encoder 'decay' is not installed"):
            Recommender.load(tmp_path / "model")
    with pytest.raises(InputError, match="The source 'replenishment' is not installed"):
        Recommender.load(tmp_path / "model")


@pytest.mark.slow
def test_the_manuals_contract_tests_pass_outside_the_repository(tmp_path):
    [code] = [code for code in readme.blocks("python", "docs/python.md") if "EncoderContract" in code]
    (tmp_path / "test_own.py").write_text(code)
    with installing(write_package(tmp_path / "site-packages")):
        subprocess.run([sys.executable, "-m", "pytest", "-q", "test_own.py"], cwd=tmp_path, check=True)
