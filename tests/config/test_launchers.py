import pytest

from rec_pipeline.config.loading import load_project
from rec_pipeline.config.placement import resolve_precision
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.checkpoint import check_setup
from rec_pipeline.tasks.registry import open_pipeline

SLURM = "compute.launcher={kind: slurm, nodes: 2}"
KUBERNETES = "compute.launcher={kind: kubernetes, image: ours}"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["compute.launcher.nodes=2"], "nodes does not apply to this kind"),
        ([SLURM, "compute.ranks=3"], "multiple of the 2 nodes"),
        ([SLURM, "compute.launcher.gpus_per_node=1", "compute.ranks=4"], "the nodes have 2"),
        ([SLURM, "compute.device=cuda"], "gpus_per_node is 0"),
        ([SLURM, "compute.strategy=single"], "runs on one node"),
        ([SLURM, "compute.launcher.options=[script.sh]"], "options: each must be --name"),
        ([SLURM, "compute.launcher.environment={A=B: c}"], "compute.launcher.environment"),
        ([SLURM, "compute.launcher.image=ours"], "image does not apply to this kind"),
        ([SLURM], "needs sbatch"),
        (["compute.launcher.kind=kubernetes"], "compute.launcher.image"),
        ([KUBERNETES], "Pods cannot reach the folder"),
    ],
)
def test_refusals_come_before_any_work(settings, message, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=message):
        check_setup(open_pipeline(load_project(overrides=settings)))


def test_one_override_brings_a_clusters_project_back_to_this_machine():
    project = load_project(overrides=[KUBERNETES, "compute.launcher.kind=local"])
    assert project == load_project()


@pytest.mark.parametrize(("gpus", "precision"), [(0, "fp32"), (8, "bf16")])
def test_precision_on_a_cluster_does_not_depend_on_this_machine(gpus, precision):
    project = load_project(overrides=[SLURM, f"compute.launcher.gpus_per_node={gpus}"])
    assert resolve_precision(project) == precision
