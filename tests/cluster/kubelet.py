"""In place of a kubelet and the cluster's DNS: runs each pod's own command and environment on its test host.

`IMAGE` stands for this checkout's Python. No other image can be pulled.
"""

import base64
import re
import signal
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import psutil
import requests

from tests.cluster.control_plane import NAMESPACE
from tests.cluster.hosts import end, start
from tests.command import BIN

IMAGE = "rec-pipeline:tests"


class Kubelet:
    def __init__(self, plane, hosts):
        self._plane, self._hosts = plane, hosts
        self._names = hosts.folder / "pod-names"
        self._names.touch()
        self._told, self._reported = set(), {}
        self.processes = {}
        """By pod."""
        self.reason = "Error"
        """What it says of a container that failed."""
        self.images = {IMAGE}
        """Those that can be pulled."""
        self.evicted_first = True
        """Whether an evicted pod's end is reported before or after those of the pods that stop with it."""

    @contextmanager
    def started(self):
        stop = Event()

        def work():
            while not stop.wait(0.2):
                with suppress(requests.HTTPError, psutil.NoSuchProcess):  # The pod has gone meanwhile.
                    self._sync()

        (thread := Thread(target=work)).start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()
            for process in self.processes.values():
                end(process)

    def _sync(self):
        pods = [pod for pod in self._plane.launched("pod") if "nodeName" in pod["spec"]]
        self._publish_names(pods)
        for pod in pods:
            name, leaving = pod["metadata"]["name"], "deletionTimestamp" in pod["metadata"]
            if name not in self.processes and not leaving:
                self._start(pod)
            process = self.processes.get(name)
            if process and process.poll() is None:
                self._report(pod, "Running", {"running": {}})
                if leaving and name not in self._told and process.children():
                    self._told.add(name)
                    process.children()[0].send_signal(signal.SIGTERM)
            elif (process or leaving) and self._may_end(leaving, pods):
                status = abs(process.returncode) if process else 137
                ended = {"exitCode": status, "reason": self.reason if status else "Completed"}
                if status and process:
                    ended["message"] = self._log(name).read_text()[-2048:]
                self._report(pod, "Failed" if status else "Succeeded", {"terminated": ended})
                if leaving:
                    self._plane.ask("DELETE", f"{self._plane.path('pod')}/{name}?gracePeriodSeconds=0")

    def _may_end(self, leaving, pods):
        if self.evicted_first:
            return leaving or not any("deletionTimestamp" in pod["metadata"] for pod in pods)
        return not leaving or all(job["status"].get("conditions") for job in self._plane.launched("job"))

    def _publish_names(self, pods):
        """Others can resolve a pod only through a headless Service that its subdomain names."""
        names = {}
        for service in self._plane.launched("service"):
            for pod in pods:
                own, domain = pod["spec"]["hostname"], service["metadata"]["name"]
                selected = service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
                if selected and service["spec"]["clusterIP"] == "None" and pod["spec"]["subdomain"] == domain:
                    address = self._hosts.addresses[pod["spec"]["nodeName"]]
                    names[f"{own}.{domain}.{NAMESPACE}.svc.cluster.local {own}"] = address
        if (table := self._hosts.table(names)) != self._names.read_text():
            self._names.write_text(table)

    def _start(self, pod):
        spec, name = pod["spec"], pod["metadata"]["name"]
        [container] = spec["containers"]
        if container["image"] not in self.images:
            self._report(
                pod, "Pending", {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}
            )
        elif spec["hostname"] in self._names.read_text():
            environment = self._environment(pod, container)
            command = [_expand(word, environment) for word in container["command"]]
            command = self._hosts.on(spec["nodeName"], command, spec["hostname"], self._names)
            self.processes[name] = start(command, self._log(name), env=environment, cwd="/")

    def _environment(self, pod, container):
        values = {
            "PATH": f"{BIN}:/usr/bin:/bin",
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "NO_GCE_CHECK": "true",
        }
        values |= dict.fromkeys(("HOME", "TMPDIR"), str(self._hosts.scratch))
        for source in container.get("envFrom", []):
            secret = self._plane.ask("GET", f"{self._plane.path('secret')}/{source['secretRef']['name']}")
            values |= {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
        for variable in container["env"]:
            if "valueFrom" in variable:
                field = variable["valueFrom"]["fieldRef"]["fieldPath"]
                section, key = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", field).groups()
                values[variable["name"]] = pod["metadata"][section][key]
            else:
                values[variable["name"]] = _expand(variable["value"], values)
        return values

    def _report(self, pod, phase, state):
        name = pod["metadata"]["name"]
        if self._reported.get(name) != phase:
            container = {"name": "node", "image": IMAGE, "imageID": "", "ready": False, "restartCount": 0}
            status = {"phase": phase, "containerStatuses": [container | {"state": state}]}
            self._plane.ask("PATCH", f"{self._plane.path('pod')}/{name}/status", {"status": status})
            self._reported[name] = phase

    def _log(self, name):
        return self._hosts.logs / f"{name}.log"


def _expand(text, variables):
    """As the API's reference describes it for `command` and `env`."""
    return re.sub(
        r"\$\$|\$\((\w+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text
    )
