"""What is made of a driver, its GPUs and the installed builds. The driver is a stand-in."""

from types import SimpleNamespace

import pytest
import torch

from rec_pipeline.cli import doctor
from rec_pipeline.config import gpus
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.placement import place, resolve_precision
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.checkpoint import check_setup
from rec_pipeline.tables.spec import TableSpec
from rec_pipeline.tasks.registry import open_pipeline
from rec_pipeline.training import assembly
from tests.records import GRAPH, RANKER

SHARDED = "compute.tables=sharded"


def answering(value):
    def call(result, *arguments):
        result._obj.value = value(*arguments)
        return 0

    return call


@pytest.fixture
def machine(monkeypatch):
    def machine(driver=13000, torch_cuda=13, cards=((9, 0),), fbgemm=("fbgemm-gpu", "1.8.0")):
        library = SimpleNamespace(
            cuInit=lambda _: 0,
            cuDriverGetVersion=answering(lambda: driver),
            cuDeviceGetCount=answering(lambda: len(cards)),
            cuDeviceGet=answering(lambda index: index),
            cuDeviceGetAttribute=answering(lambda number, device: cards[device.value][number - 75]),
        )

        def distributions(name):
            return [SimpleNamespace(version=fbgemm[1])] if name == fbgemm[0] else []

        monkeypatch.setattr(
            gpus, "ctypes", SimpleNamespace(**vars(gpus.ctypes) | {"CDLL": lambda _: library})
        )
        monkeypatch.setattr(gpus, "metadata", SimpleNamespace(distributions=distributions))
        monkeypatch.setattr(gpus, "_torch_cuda", lambda: torch_cuda)
        gpus.find_gpus.cache_clear()

    yield machine
    gpus.find_gpus.cache_clear()


def diagnosed(monkeypatch, name, passed):
    versions = {"torch": "2.13.0", "torchrec": "1.8.0", "fbgemm-gpu": "1.8.0", "fbgemm-gpu-cpu": None}
    monkeypatch.setattr(doctor, "_version", lambda package: versions.get(package, "1.0"))
    monkeypatch.setattr(doctor, "_run_probe", lambda _: doctor._Probe(passed, "no kernel image"))
    return next(check for check in doctor.diagnose().checks if check.name == name)


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ({"driver": 12080}, "driver supports CUDA 12.8, and torch was built for CUDA 13"),
        ({"cards": [(9, 0), (7, 0)]}, "dropped compute capability 7.0"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_passed_over_with_the_cause(
    machine, monkeypatch, caplog, setup, cause
):
    machine(**setup)
    check_setup(open_pipeline(project := load_project()))
    assert place(project.compute).device == "cpu" and cause in caplog.text
    with pytest.raises(InputError, match=cause):
        check_setup(open_pipeline(load_project(overrides=["compute.device=cuda"])))
    assert cause in diagnosed(monkeypatch, "torch", {"torch": {"cuda": "13.0", "gpus": []}}).fix


@pytest.mark.parametrize(
    ("setup", "precision"),
    [
        ({"cards": [(8, 9), (9, 0), (10, 0)]}, "bf16"),
        ({"cards": [(12, 0)], "fbgemm": ("fbgemm-gpu", "1.8.0+cu130")}, "bf16"),
        ({"cards": [(7, 5)], "torch_cuda": 12, "fbgemm": ("fbgemm-gpu", "1.8.0+cu126")}, "fp32"),
    ],
)
def test_builds_that_suit_the_gpus(machine, setup, precision):
    machine(**setup)
    check_setup(open_pipeline(project := load_project(overrides=[SHARDED])))
    assert (place(project.compute).ranks, resolve_precision(project)) == (len(setup["cards"]), precision)


@pytest.mark.parametrize(
    ("setup", "width", "cause"),
    [
        ({"cards": [(7, 5)]}, 64, "8.x, 9.0 and 10.0, not 7.5"),
        ({"cards": [(9, 0), (10, 3)]}, 64, "not 10.3"),
        ({"torch_cuda": 12}, 64, "needs CUDA 13, and torch was built for CUDA 12"),
        ({"fbgemm": ("fbgemm-gpu-cpu", "1.8.0")}, 64, "no kernels for a GPU"),
        ({}, 2052, "up to 2,048 wide"),
    ],
)
def test_what_fbgemm_cannot_do_is_refused_at_once_or_left_to_local_tables(
    machine, monkeypatch, caplog, setup, width, cause
):
    machine(**setup)
    with pytest.raises(InputError, match=cause):
        check_setup(open_pipeline(load_project(overrides=[SHARDED, f"model.width={width}"])))

    monkeypatch.setattr(assembly, "LocalTables", lambda *_: "local")
    ranks = SimpleNamespace(world_size=2, device=torch.device("cuda"))
    assert assembly._make_tables([TableSpec("item", 9, width, 0.1)], load_project(), ranks) == "local"
    assert cause in caplog.text


def test_doctor_names_the_missing_kernels(machine, monkeypatch):
    machine(cards=[(12, 0)])
    check = diagnosed(monkeypatch, "sharded tables", {"torch": {"cuda": "13.0", "gpus": ["RTX 5090"]}})
    assert check.status == "failed" and "not 12.0" in check.detail and "own index" in check.fix


@pytest.mark.parametrize("task", [(), RANKER, GRAPH], ids=["retrieval", "ranking", "graph"])
def test_a_wide_table_can_be_cut_into_columns(machine, task):
    machine()
    wide = [*task, SHARDED, "model.width=4096"]
    with pytest.raises(InputError, match="4,096 wide"):
        check_setup(open_pipeline(load_project(overrides=wide)))
    check_setup(
        open_pipeline(load_project(overrides=[*wide, "compute.sharding.allowed=[row_wise, column_wise]"]))
    )
    check_setup(open_pipeline(load_project(overrides=[*wide, "compute.device=cpu"])))
