import pytest

from rec_pipeline.config.loading import load_project, preset_names
from rec_pipeline.config.placement import Placement, place
from rec_pipeline.errors import InputError


def test_overrides_win_over_the_file_and_the_file_over_the_preset(tmp_path):
    (tmp_path / "p.yaml").write_text("model: {width: 32, length: 9}\ntrain:\n  # seed: 3\n")
    project = load_project(str(tmp_path / "p.yaml"), "beauty-sasrec", ["model.width=8"])
    assert (project.model.width, project.model.length, project.model.blocks) == (8, 9, 1)


@pytest.mark.parametrize(("name", "shape"), [("beauty-sasrec", (128, 1, 50)), ("ml1m-sasrec", (64, 2, 200))])
def test_presets(name, shape):
    project = load_project(preset=name)
    assert name in preset_names()
    assert (project.model.width, project.model.blocks, project.model.length) == shape
    assert project.split.kind == "leave_one_out"


def test_paths_start_at_the_file_or_at_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/p.yaml").write_text("data: {events: logs/*.csv, exclude_users: 'gs://b/x'}")
    monkeypatch.chdir(tmp_path)
    project = load_project("project/p.yaml", overrides=["data.items=[new] 007.csv"])
    assert (project.store, project.data.events) == (
        f"{tmp_path}/project/store",
        f"{tmp_path}/project/logs/*.csv",
    )
    assert (project.data.items, project.data.exclude_users) == (f"{tmp_path}/[new] 007.csv", "gs://b/x")


def test_values_take_the_type_of_their_setting(tmp_path):
    (tmp_path / "p.yaml").write_text("tracking: {project: 007}\ntrain: {optimizer: {rate: 1e-3}}")
    overrides = ["recommend.filter_seen=no", "train.checkpoint_every=null", "evaluation.cutoffs=[20, 5]"]
    project = load_project(str(tmp_path / "p.yaml"), overrides=[*overrides, "tracking.loggers=wandb"])
    assert (project.tracking.project, project.train.optimizer.rate) == ("007", 0.001)
    assert (project.recommend.filter_seen, project.train.checkpoint_every) == (False, None)
    assert (project.evaluation.cutoffs, project.tracking.loggers) == ((5, 10, 20), ("wandb",))


def test_another_kind_drops_only_what_it_has_no_use_for(tmp_path):
    (tmp_path / "p.yaml").write_text("split: {test_days: 3, seed: 5}")
    assert load_project(str(tmp_path / "p.yaml")).split.test_days == 3
    split = load_project(str(tmp_path / "p.yaml"), overrides=["split.kind=leave_one_out"]).split
    assert (split.kind, split.seed) == ("leave_one_out", 5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.epoch=3"], "train.epoch is not a setting. Did you mean epochs?"),
        (["trian.epochs=3"], "Did you mean train?"),
        (["train.epochs=0"], "train.epochs: Input should be greater than 0"),
        (["train.epochs=many"], "train.epochs: .* not 'many'"),
        (["train.epochs"], "--set takes key=value"),
        (["train=3"], "train: "),
        (["data.exclude_users="], "data.exclude_users is empty"),
        (["recommend.block_items="], "recommend.block_items is empty"),
        (["train.optimizer.rate=nan"], "train.optimizer.rate: "),
        (["train.groups=[{frozen: true}]"], "train.groups.0.prefix: Field required"),
        (["train.groups=[{"], "train.groups is not a valid list"),
        (["train.schedule.kind=piecewise"], "train.schedule.factors: Field required"),
        (["model.kind=bert"], "model.kind: .*'sasrec'"),
        (["model.heads=5"], r"model.heads \(5\) must divide model.width"),
        (["split.kind=random"], "split.kind: should be one of 'time', 'leave_one_out'"),
        (["split.kind=leave_one_out", "split.test_days=3"], "split.test_days does not apply to this kind"),
        (["compute.ranks=0"], "compute.ranks: "),
        (["compute.tables=remote"], "compute.tables: .*'sharded'"),
        (["train.table_optimizer.kind=adam"], "fused Adam does not run on a CPU"),
        (["compute.strategy=deepspeed", "compute.tables=sharded"], "deepspeed trains local tables"),
        (["compute.strategy=torchrec", "compute.tables=local"], "torchrec trains sharded tables"),
        (["compute.strategy=single", "compute.ranks=2"], "single runs on one rank"),
        (["compute.deepspeed.stage=3"], "no effect without compute.strategy=deepspeed"),
        (["train.optimizer.kind=deepspeed_adam"], "needs compute.strategy=deepspeed"),
        (["recommend.sources=[]"], "recommend.sources: "),
        (["recommend.sources=model,als"], "recommend.sources: .*'ease'"),
        (["recommend.sources=content", "data.events=log.csv"], "content needs a catalogue"),
        (["evaluation.request_time=target"], "needs split.kind=leave_one_out"),
        (["gate.metric=ndcg@101"], "the tested lists have 100 items"),
        (["split.kind=leave_one_out", "recommend.sources=all", "gate.metric=ndcg@101"], "have 100 items"),
        *(
            (["split.kind=leave_one_out", f"{key}={value}"], f"{key} needs split.kind=time")
            for key, value in {
                "recommend.horizon_days": 3,
                "recommend.target_events": "purchase",
                "gate.must_beat": "[ease]",
            }.items()
        ),
    ],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        load_project(overrides=overrides)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"train: {epochs: 1}\ntrain: {seed: 2}", "train is set twice"),
        (b"train:\n\tepochs: 1", "line 2"),
        (b"- 1", "must hold sections"),
        (b"store: \xff\xff", "not valid YAML"),
        (b"store: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (None, "Cannot read the project file"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "p.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message) as failure:
        load_project(str(tmp_path / "p.yaml"))
    assert "p.yaml" in str(failure.value)


def test_an_unknown_preset_lists_the_known_ones():
    with pytest.raises(InputError, match=r"beauty-sasrec, .*ml1m-sasrec"):
        load_project(preset="../base")


SLURM = "compute.launcher.kind=slurm"


@pytest.mark.parametrize(
    ("gpus", "overrides", "expected"),
    [
        (0, [], ("cpu", 1, 8)),
        (0, ["compute.ranks=3"], ("cpu", 3, 2)),
        (4, [], ("cuda", 4, 2)),
        (4, ["compute.strategy=single", "compute.threads=3"], ("cuda", 1, 3)),
        (4, ["compute.device=cpu"], ("cpu", 1, 8)),
        (4, [SLURM, "compute.launcher.nodes=3"], ("cpu", 3, 4, 3)),
        (0, [SLURM, "compute.launcher={nodes: 2, gpus_per_node: 8, cpus_per_node: 48}"], ("cuda", 16, 6, 2)),
        (0, [SLURM, "compute.launcher={nodes: 2, cpus_per_node: 9}", "compute.ranks=4"], ("cpu", 4, 4, 2)),
        (1, ["compute.ranks=2"], "each rank needs a GPU"),
        (0, ["compute.device=cuda"], "can use no GPU"),
    ],
)
def test_placement(monkeypatch, gpus, overrides, expected):
    monkeypatch.setattr("rec_pipeline.config.placement.gpu_count", lambda: gpus)
    monkeypatch.setattr("rec_pipeline.config.placement._cores", lambda: 8)
    compute = load_project(overrides=overrides).compute
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            place(compute)
    else:
        assert place(compute) == Placement(*expected)


def test_an_option_of_one_feature_keeps_the_others_of_a_list():
    hashed = load_project(preset="criteo-dlrm", overrides=["impressions.categorical.C3.buckets=99"])
    assert len(features := hashed.impressions.categorical) == 26 and features["C3"].buckets == 99
