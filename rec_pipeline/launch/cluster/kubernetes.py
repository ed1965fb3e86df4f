"""A submission to Kubernetes, through its official client."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import urllib3
import yaml
from kubernetes import client, config

from rec_pipeline.config.launchers import KubernetesLauncher
from rec_pipeline.config.placement import Placement
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.launch.cluster.manifests import POD_LABEL, Manifest, job_manifest, service_manifest
from rec_pipeline.launch.cluster.submission import Status

_REQUEST_SECONDS = 30
_FATAL = ("InvalidImageName", "ErrImageNeverPull")
"""Reasons for a waiting container that will never start."""
_RETRIED = (
    *("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError"),
    *("CreateContainerConfigError", "CreateContainerError"),
)
"""Reasons after which the kubelet tries to start the container again."""


class _NotFoundError(InputError):
    pass


class _ExistsError(PipelineError):
    pass


class KubernetesSubmission:
    def __init__(self, name: str, settings: KubernetesLauncher, placement: Placement, grace: float) -> None:
        self.title = f"Kubernetes Job {settings.namespace}/{name}"
        self._name, self._settings, self._placement, self._grace = name, settings, placement, grace
        connection = _connect(settings.context)
        self._batch, self._core = client.BatchV1Api(connection), client.CoreV1Api(connection)

    def submit(self, channel_uri: str) -> None:
        manifest = job_manifest(self._name, self._settings, self._placement, channel_uri, self._grace)
        try:
            job = self._call(self._batch.create_namespaced_job, body=manifest)
        except _ExistsError:
            job = self._call(self._batch.read_namespaced_job, name=self._name)
        service = service_manifest(self._name, job["metadata"]["uid"])
        with suppress(_ExistsError):
            self._call(self._core.create_namespaced_service, body=service)

    def status(self) -> Status:
        job = None
        with suppress(_NotFoundError):
            job = self._call(self._batch.read_namespaced_job, name=self._name)
        pods = self._call(self._core.list_namespaced_pod, label_selector=f"{POD_LABEL}={self._name}")["items"]
        if not job or job["metadata"].get("deletionTimestamp"):
            return _once_stopped(pods, Status("cancelled", "it was deleted"))
        for condition in job["status"].get("conditions", []):
            if condition["type"] in ("Complete", "Failed") and condition["status"] == "True":
                return _once_stopped(pods, _outcome(condition, pods))
        return _progress(pods) if pods else self._why_no_pods(job)

    def withdraw(self) -> None:
        with suppress(_NotFoundError):  # Without a policy, a Job's pods would be left running.
            self._call(self._batch.delete_namespaced_job, name=self._name, propagation_policy="Background")

    def _why_no_pods(self, job: Manifest) -> Status:
        about = f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate"
        if not (events := self._call(self._core.list_namespaced_event, field_selector=about)["items"]):
            return Status("active", "suspended" if job["spec"].get("suspend") else "")
        message = events[-1]["message"]
        is_final = "is forbidden" in message and "exceeded quota" not in message
        return Status("stuck" if is_final else "active", message)

    def _call(self, request: Callable[..., Any], **arguments: Any) -> Manifest:
        """Calls the API and returns raw JSON: the client's classes reject some newer servers' answers."""
        try:
            response = request(
                namespace=self._settings.namespace,
                _request_timeout=_REQUEST_SECONDS,
                _preload_content=False,
                **arguments,
            )
            return json.loads(response.data)
        except client.ApiException as error:
            raise _explain(error) from None
        except (urllib3.exceptions.HTTPError, json.JSONDecodeError) as error:
            cause = getattr(error, "reason", error)
            raise PipelineError(f"The Kubernetes API server cannot be reached: {cause}") from None


def _connect(context: str | None) -> Any:
    settings, file = client.Configuration(), os.environ.get("KUBECONFIG")
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (file or context):
            config.load_incluster_config(settings)
        else:
            config.load_kube_config(file, context, settings, persist_config=False)
    except (config.ConfigException, yaml.YAMLError, OSError) as error:
        # A parser's message would quote the file, which holds keys.
        cause = "It is not valid YAML." if isinstance(error, yaml.YAMLError) else error
        raise InputError(
            f"There is no usable kubeconfig. {cause}\nCheck KUBECONFIG and compute.launcher.context."
        ) from None
    # The API server also answers 401 while what checks its tokens is down. Callers repeat all other failures.
    settings.retries = urllib3.Retry(
        4,
        connect=0,
        read=0,
        other=0,
        status_forcelist=[401],
        allowed_methods=None,
        backoff_factor=0.5,
        raise_on_status=False,
    )
    return client.ApiClient(settings)


def _explain(error: Any) -> PipelineError:
    try:
        message = json.loads(error.body)["message"]
    except (TypeError, ValueError, KeyError):
        message = error.reason
    if error.status == 404:
        return _NotFoundError(f"Kubernetes answers: {message}. Check compute.launcher.namespace.")
    if error.status == 409:
        return _ExistsError(f"Kubernetes answers: {message}.")
    if error.status in (400, 401, 403, 422):
        return InputError(f"Kubernetes refused: {message}")
    return PipelineError(f"The Kubernetes API server fails with status {error.status}: {message}")


def _containers(pods: list[Manifest], state: str) -> list[tuple[str, Manifest]]:
    """The pods' containers that are in `state`, each with its pod's name."""
    return [
        (pod["metadata"]["name"], container["state"][state])
        for pod in pods
        for container in pod["status"].get("containerStatuses", [])
        if state in container.get("state", {})
    ]


def _once_stopped(pods: list[Manifest], status: Status) -> Status:
    return Status("active", "stopping") if _containers(pods, "running") else status


def _progress(pods: list[Manifest]) -> Status:
    for name, waiting in _containers(pods, "waiting"):
        reason, message = waiting.get("reason"), waiting.get("message", "")
        if reason in _FATAL or (reason == "CreateContainerConfigError" and "not found" in message):
            return Status("stuck", f"pod {name}: {reason}: {message}")
        if reason in _RETRIED:
            return Status("retrying", f"pod {name}: {reason}: {message}")
    unplaced = (
        condition.get("message", "")
        for pod in pods
        for condition in pod["status"].get("conditions", [])
        if condition["type"] == "PodScheduled" and condition["status"] == "False"
    )
    return Status("active", next(unplaced, ""))


def _outcome(condition: Manifest, pods: list[Manifest]) -> Status:
    if condition.get("reason") == "PodFailurePolicy":
        return Status("interrupted", condition["message"])
    failed = [(name, end) for name, end in _containers(pods, "terminated") if end["exitCode"]]
    lines = [
        f"pod {name}: {end.get('reason', 'Error')}, exit status {end['exitCode']}\n{end.get('message', '')}"
        for name, end in failed
    ]
    out_of_memory = any(end.get("reason") == "OOMKilled" for _, end in failed)
    return Status(
        "out_of_memory" if out_of_memory else "ended", "\n".join(lines).strip() or condition["type"]
    )
