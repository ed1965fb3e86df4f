"""Kubernetes' own etcd, API server, controllers and scheduler, on loopback."""

import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import requests
import yaml

from tests.cluster.hosts import NAMES, free_port, program, running
from tests.command import wait_for

ACCOUNTS = Path(__file__).parents[2] / "deploy" / "kubernetes.yaml"
NAMESPACE = "rec-pipeline"

_CONTROLLERS = "job,garbagecollector,serviceaccount"


class ControlPlane:
    """Its methods act as the administrator. The product gets only the deployment's account."""

    def __init__(self, folder):
        self._folder, self._port, self._token = folder, free_port(), secrets.token_hex()
        self._url = f"https://127.0.0.1:{self._port}"
        self._certificate = str(folder / "apiserver.crt")

    @contextmanager
    def started(self):
        folder, etcd, peers = self._folder, *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
        (folder / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True, capture_output=True)
        admin = f"--kubeconfig={self._kubeconfig('admin', self._token)}"
        with ExitStack() as stack:

            def run(name, *options):
                stack.enter_context(running([program(name), *options], folder / f"{name}.log", env={}))

            run(
                *("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync", f"--listen-peer-urls={peers}"),
                *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            )
            run(
                *("kube-apiserver", f"--etcd-servers={etcd}", f"--cert-dir={folder}"),
                *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={self._port}"),
                *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=198.19.0.0/24"),
                *("--authorization-mode=RBAC", f"--token-auth-file={folder}/tokens"),
                *(f"--service-account-{kind}-file={folder}/key" for kind in ("key", "signing-key")),
                f"--service-account-issuer={self._url}",
                "--disable-admission-plugins=TaintNodesByCondition",
            )
            wait_for(self._is_ready, 120)
            quiet = (admin, "--leader-elect=false", "--secure-port=0")
            run("kube-controller-manager", *quiet, f"--controllers={_CONTROLLERS}")
            run("kube-scheduler", *quiet)
            for host in NAMES:
                self.create(_node(host))
            for manifest in yaml.safe_load_all(ACCOUNTS.read_text()):
                self.create(manifest)
            yield self

    def kubeconfig_of(self, account):
        answer = self.ask("POST", f"{self.path('serviceaccount')}/{account}/token", {"spec": {}})
        return self._kubeconfig(account, answer["status"]["token"])

    def ask(self, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{kind}"}
        answer = requests.request(
            method, self._url + path, json=body, headers=headers, verify=self._certificate, timeout=30
        )
        if not answer.ok:
            raise requests.HTTPError(answer.text, response=answer)
        return answer.json() if "json" in answer.headers["Content-Type"] else answer.text

    @staticmethod
    def path(kind, version="v1"):
        version = "batch/v1" if kind == "job" else version
        scope = "" if kind in ("namespace", "node") else f"/namespaces/{NAMESPACE}"
        return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{kind}s"

    def create(self, manifest):
        path = self.path(manifest["kind"].lower(), manifest["apiVersion"])
        return self.ask("POST", f"{path}?fieldValidation=Strict", manifest)

    def launched(self, kind):
        """The pods, Jobs or Services that the launcher has made, by name."""
        return self.ask("GET", self.path(kind))["items"]

    def _is_ready(self):
        with suppress(OSError):
            return self.ask("GET", "/readyz") == "ok"

    def _kubeconfig(self, name, token):
        cluster = {"server": self._url, "certificate-authority": self._certificate}
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": name}}],
            "current-context": "tests",
        }
        (path := self._folder / f"{name}.kubeconfig").write_text(yaml.safe_dump(settings))
        return path


def _node(name):
    """Only a pod with a toleration runs there, and only one."""
    room = {"cpu": "1", "memory": "4Gi", "nvidia.com/gpu": "1", "pods": "10"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"example.com/pool": "training"}},
        "spec": {"taints": [{"key": "dedicated", "value": "training", "effect": "NoSchedule"}]},
        "status": {"capacity": room, "allocatable": room},
    }
