"""The Kubernetes launcher, against a real control plane. The pods' commands run on the two test hosts."""

from contextlib import ExitStack

import pytest

from rec_pipeline import progress
from rec_pipeline.errors import InputError, PipelineError, StoppedError
from rec_pipeline.launch.cluster.kubernetes import KubernetesSubmission
from tests.cluster.hosts import free_port
from tests.cluster.kubelet import IMAGE, Kubelet
from tests.cluster.training import LONG, Training, until
from tests.command import wait_for

pytestmark = pytest.mark.cluster

LAUNCHER = (
    f"compute.launcher={{kind: kubernetes, image: '{IMAGE}', nodes: 2, cpus_per_node: 1}}",
    "compute.launcher={namespace: rec-pipeline, service_account: ranks, secrets: store}",
    "compute.launcher.node_selector={example.com/pool: training}",
    "compute.launcher.tolerations=[{key: dedicated, value: training}]",
    *("compute.timeout=120", "compute.launcher.start_timeout=60"),
)


@pytest.fixture(scope="module")
def account(plane, _shared_proxy):
    """The launcher's kubeconfig. The pods learn where the store is from a Secret."""
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "store"}}
    plane.create(secret | {"stringData": _shared_proxy.environment})
    return plane.kubeconfig_of("dagster")


@pytest.fixture
def kubelet(plane, hosts, account, monkeypatch):
    """Every test must leave no Job, Service, pod or process."""
    monkeypatch.setenv("KUBECONFIG", str(account))
    with Kubelet(plane, hosts).started() as started:
        yield started
        wait_for(lambda: not any(map(plane.launched, ("job", "service", "pod"))), 60)
        assert all(process.poll() is not None for process in started.processes.values())


@pytest.fixture
def training(lab, kubelet, bucket):
    return Training(lab, bucket, *LAUNCHER)


def pod_on(plane, host):
    [name] = [pod["metadata"]["name"] for pod in plane.launched("pod") if pod["spec"]["nodeName"] == host]
    return name


@pytest.mark.parametrize(("first", "cause"), [(True, "DisruptionTarget"), (False, "was told to stop")])
def test_an_evicted_pod_saves_and_the_job_ends_at_the_same_weights(
    lab, plane, kubelet, training, caplog, first, cause
):
    """Both pods stop in one step, and the Job names the eviction only if it hears of that pod first."""
    kubelet.evicted_first = first

    def evict():
        yield from training.until_it_saves()
        name = pod_on(plane, "node-a")
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        plane.ask("POST", f"{plane.path('pod')}/{name}/eviction", eviction)

    checkpoint = training.run(meanwhile=evict())

    assert checkpoint.facts["weights_sha256"] == lab.reference(*LONG).sha
    assert f"stopped after step {checkpoint.facts['resumed_from_step']}." in "".join(training.shown)
    [warning] = caplog.messages
    assert cause in warning and not training.control_files()


def test_a_cut_link_is_a_clear_failure_within_the_timeout(hosts, training):
    """Had the setting no effect, gloo would wait for 30 minutes, which is longer than pytest does."""
    with ExitStack() as stack:

        def cut():
            yield from training.until_it_saves()
            stack.enter_context(hosts.cut())

        with pytest.raises(
            PipelineError, match=r"no contact with the other nodes.*compute\.timeout \(15 s\)"
        ):
            training.run("compute.timeout=15", "compute.stop_grace=2", meanwhile=cut())
    assert training.saved()


def test_the_job_is_as_the_settings_say_and_goes_with_a_cancelled_run(plane, training):
    note, seen = "$(HOME) $$ {{ x }}\n- y: '", {}
    settings = ["gpus_per_node=8", "memory_per_node=2GiB", "shared_memory=1GiB", "labels={team: shop}"]
    settings += ["scratch_per_node=3GiB"]
    settings += [f"environment.NOTE={note}", "tolerations=[{key: dedicated, effect: NoSchedule}]"]

    def cancel():
        yield from until(lambda: "Insufficient nvidia.com/gpu" in "".join(training.shown))
        seen.update({kind: plane.launched(kind) for kind in ("job", "service", "pod")})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.run(
            "compute.device=auto", *(f"compute.launcher.{one}" for one in settings), meanwhile=cancel()
        )

    [job], [service], pods = seen.values()
    name, pod = job["metadata"]["name"], pods[0]["spec"]
    assert job["spec"]["completionMode"] == "Indexed" and job["metadata"]["labels"]["team"] == "shop"
    assert sorted(one["spec"]["hostname"] for one in pods) == [f"{name}-0", f"{name}-1"]
    assert service["spec"]["clusterIP"] == "None" and service["spec"]["publishNotReadyAddresses"]
    assert pod["serviceAccountName"] == "ranks" and pod["nodeSelector"] == {"example.com/pool": "training"}
    assert {"key": "dedicated", "operator": "Exists", "effect": "NoSchedule"} in pod["tolerations"]
    assert {one["name"]: one["emptyDir"] for one in pod["volumes"]} == {
        "shm": {"medium": "Memory", "sizeLimit": "1073741824"},
        "scratch": {},
    }
    [container], limits = pod["containers"], {"memory": "2147483648", "nvidia.com/gpu": "8"}
    assert container["resources"] == {
        "limits": limits,
        "requests": limits | {"cpu": "1", "ephemeral-storage": "3221225472"},
    }
    assert {one["name"]: one["mountPath"] for one in container["volumeMounts"]} == {
        "shm": "/dev/shm",
        "scratch": "/tmp",
    }
    assert container["env"][0] == {"name": "NOTE", "value": "$$(HOME) $$$$ {{ x }}\n- y: '"}
    assert not training.control_files()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("service_account=nobody", 'cannot start: .*serviceaccount "nobody" not found'),
        ("namespace=default", 'refused: .*cannot create resource "jobs"'),
        ("labels={team: 'a b'}", "refused: .*metadata.labels: Invalid value"),
        ("context=other", "no usable kubeconfig"),
    ],
)
def test_a_job_that_can_never_start_is_bad_input(training, setting, message):
    with pytest.raises(InputError, match=message):
        training.run(f"compute.launcher.{setting}")
    assert not training.control_files()


def test_an_image_that_cannot_be_pulled_within_the_timeout_is_bad_input(training):
    with pytest.raises(InputError, match=r"cannot start: pod .* ImagePullBackOff"):
        training.run("compute.launcher.image=elsewhere", "compute.timeout=3")
    assert not training.control_files()


def test_a_job_outlasts_lost_answers_and_failed_pulls(kubelet, training, monkeypatch):
    ask, lost = KubernetesSubmission._call, set()

    def lose_each_first_answer(submission, request, **arguments):
        answer = ask(submission, request, **arguments)
        if request.__name__ not in lost:
            lost.add(request.__name__)
            raise PipelineError("The answer was lost.")
        return answer

    def push_image():
        yield from until(lambda: "ImagePullBackOff" in "".join(training.shown))
        kubelet.images.add("late")

    monkeypatch.setattr(KubernetesSubmission, "_call", lose_each_first_answer)
    settings = (
        "compute.launcher={image: late, nodes: 1, restarts: 0}",
        "compute.ranks=1",
        "compute.strategy=single",
    )
    checkpoint = training.run(*settings, "train.epochs=1", meanwhile=push_image())
    assert checkpoint.facts["steps"] == 38 and len(kubelet.processes) == 1
    assert {"create_namespaced_job", "create_namespaced_service", "delete_namespaced_job"} <= lost


def test_an_api_server_that_is_down_is_named(training, account, tmp_path, monkeypatch):
    before, _, after = account.read_text().partition("127.0.0.1:")
    (tmp_path / "config").write_text(f"{before}127.0.0.1:{free_port()}{after.lstrip('0123456789')}")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with pytest.raises(PipelineError, match="API server cannot be reached"):
        training.run("compute.timeout=2")


def test_a_pod_that_fails_at_its_start_shows_its_last_output(training):
    with pytest.raises(
        PipelineError, match=r"(?s)before node 0 had reached the store.*PYTHONHASHSEED must be"
    ):
        training.run("compute.launcher.environment.PYTHONHASHSEED=no")


def test_pods_that_the_cluster_has_no_room_for_do_not_wait_for_ever(training):
    with pytest.raises(
        PipelineError, match=r"only 2 of its 3 nodes within compute\.timeout.*Insufficient cpu"
    ):
        training.run("compute.launcher.nodes=3", "compute.ranks=3", "compute.timeout=20")


class TestWhileTwoOfThreeNodesWait:
    """They are then at the launcher's call, but have started no rank."""

    @pytest.fixture
    def befalling(self, training):
        def run(mishap, *settings):
            updates = []

            def plot():
                yield from until(lambda: any(update.done == 2 for update in updates))
                mishap()

            with progress.listening(updates.append):
                training.run("compute.launcher.nodes=3", "compute.ranks=3", *settings, meanwhile=plot())

        return run

    def test_a_deleted_job_is_not_submitted_again(self, plane, befalling):
        def delete():
            [job] = plane.launched("job")
            plane.ask("DELETE", f"{plane.path('job')}/{job['metadata']['name']}?propagationPolicy=Foreground")

        with pytest.raises(StoppedError, match="cancelled from outside"):
            befalling(delete)

    def test_a_pod_that_ran_out_of_memory_is_not_either(self, kubelet, befalling):
        kubelet.reason = "OOMKilled"
        with pytest.raises(
            PipelineError, match=r"ran out of memory\. Raise compute\.launcher\.memory_per_node"
        ):
            befalling(lambda: next(iter(kubelet.processes.values())).kill())

    def test_a_killed_pod_is_an_interruption(self, kubelet, befalling):
        with pytest.raises(PipelineError, match=r"was lost\. compute\.launcher\.restarts \(0\) is used up"):
            befalling(lambda: next(iter(kubelet.processes.values())).kill(), "compute.launcher.restarts=0")
