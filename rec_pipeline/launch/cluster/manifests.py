"""The manifests of the Kubernetes Job and Service for one submission."""

import math
from typing import Any

from rec_pipeline.config.launchers import KubernetesLauncher
from rec_pipeline.config.placement import Placement
from rec_pipeline.launch.cluster.submission import SECONDS_TO_REPORT, cores_per_node, node_command

POD_LABEL = "rec-pipeline/job"

_SECONDS_KEPT = 3600
"""The cluster removes a finished Job after this time, in case its launcher has died."""

Manifest = dict[str, Any]


def job_manifest(
    name: str, settings: KubernetesLauncher, placement: Placement, channel_uri: str, grace: float
) -> Manifest:
    labels = {**settings.labels, "app.kubernetes.io/name": "rec-pipeline", POD_LABEL: name}
    pod = {
        "restartPolicy": "Never",
        "subdomain": name,
        "serviceAccountName": settings.service_account,
        "nodeSelector": settings.node_selector,
        "tolerations": [
            {**one.model_dump(exclude_none=True), "operator": "Equal" if one.value else "Exists"}
            for one in settings.tolerations
        ],
        "terminationGracePeriodSeconds": math.ceil(grace) + SECONDS_TO_REPORT,
        "enableServiceLinks": False,
        "containers": [_container(settings, placement, channel_uri)],
        "volumes": [
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": str(int(settings.shared_memory))}},
            {"name": "scratch", "emptyDir": {}},
        ],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "completionMode": "Indexed",
            "completions": placement.nodes,
            "parallelism": placement.nodes,
            "backoffLimit": 0,
            # Makes the Job record an eviction, since the evicted pod itself may be deleted.
            "podFailurePolicy": {
                "rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}]
            },
            "ttlSecondsAfterFinished": _SECONDS_KEPT,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def service_manifest(name: str, job_uid: str) -> Manifest:
    """A headless Service, which gives each pod a resolvable host name. It is deleted with the Job."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job_uid}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"clusterIP": "None", "selector": {POD_LABEL: name}, "publishNotReadyAddresses": True},
    }


def _container(settings: KubernetesLauncher, placement: Placement, channel_uri: str) -> Manifest:
    amounts = {"memory": settings.memory_per_node, "nvidia.com/gpu": settings.gpus_per_node}
    limits = {resource: str(int(amount)) for resource, amount in amounts.items() if amount}
    disk = {"ephemeral-storage": str(int(settings.scratch_per_node))} if settings.scratch_per_node else {}
    return {
        "name": "node",
        "image": settings.image,
        "command": list(map(_literal, node_command("python", "JOB_COMPLETION_INDEX", channel_uri))),
        "env": [{"name": name, "value": _literal(value)} for name, value in settings.environment.items()],
        "envFrom": [{"secretRef": {"name": secret}} for secret in settings.secrets],
        "resources": {
            "requests": {"cpu": str(cores_per_node(settings, placement)), **limits, **disk},
            "limits": limits,
        },
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}, {"name": "scratch", "mountPath": "/tmp"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _literal(text: str) -> str:
    """The kubelet replaces `$(NAME)` with a variable's value, and `$$` with `$`."""
    return text.replace("$", "$$")
