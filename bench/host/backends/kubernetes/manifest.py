"""A target as the manifest of a Job. Its pods idle under the keeper until the host sends work."""

import math
import re
import uuid
from typing import Any

from bench.host.backends.protocol import NAMELESS_USER
from bench.host.config.durations import seconds_in
from bench.host.config.kubernetes import Kubernetes, Toleration
from bench.host.config.target import Target
from bench.model.nodes import HOST_NAME
from bench.system import keeper
from bench.system.caches import FILES

Object = dict[str, Any]
"""As the cluster's API spells it."""

CONTAINER = "bench"
KEEPER = ("python3", "-m", keeper.__name__)
OURS = ("app.kubernetes.io/managed-by", "accel-bench")
JOB_LABEL = "accel-bench/job"
OWNER = "accel-bench/owner"
KEPT_SECONDS = 600
"""How long the cluster keeps a Job that has ended, if its host does not delete it."""

_DEVICE_RESOURCES = {
    "rocm": "amd.com/gpu",
    "cuda": "nvidia.com/gpu",
    "neuron": "aws.amazon.com/neuron",
}


def job_name(target: str) -> str:
    """New each time, and short enough that a pod's host name can be made of it."""
    words = re.findall(r"[a-z0-9]+", target.lower()[:30])
    return "-".join(["bench", *words, uuid.uuid4().hex[:8]])


def manifest(name: str, target: Target, settings: Kubernetes, image: str, owner: str) -> Object:
    labels = settings.labels | dict([OURS, (JOB_LABEL, name)])
    spec: Object = {
        "activeDeadlineSeconds": math.ceil(seconds_in(settings.time_limit)),
        "ttlSecondsAfterFinished": KEPT_SECONDS,
    }
    if target.nodes == 1:
        spec["backoffLimit"] = 0
    else:
        # A limit for each index leaves the other pods alone, so the one that fails is the only one.
        spec |= {"completionMode": "Indexed", "backoffLimitPerIndex": 0}
        spec |= {"completions": target.nodes, "parallelism": target.nodes}
    spec["template"] = {
        "metadata": _filled(labels=labels, annotations=settings.annotations),
        "spec": _pod(name, target, settings, image),
    }
    annotations = settings.annotations | {OWNER: owner}
    metadata = {"name": name, "labels": dict(labels), "annotations": annotations}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def resources(target: Target, settings: Kubernetes) -> dict[str, str]:
    """What each pod asks for."""
    device = settings.device_resource or _DEVICE_RESOURCES.get(target.platform)
    memory = target.memory and _quantity(target.memory)
    devices = {device: str(target.device_count)} if device else {}
    return settings.resources | _filled(memory=memory) | devices


def _pod(name: str, target: Target, settings: Kubernetes, image: str) -> Object:
    apart = {
        "labelSelector": {"matchLabels": {JOB_LABEL: name}},
        "topologyKey": "kubernetes.io/hostname",
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    on_host = target.network == "host"
    return _filled(
        restartPolicy="Never",
        automountServiceAccountToken=False,
        enableServiceLinks=False,
        hostNetwork=on_host or None,
        affinity=affinity if target.nodes > 1 else None,
        nodeSelector=settings.node_selector,
        tolerations=[_toleration(each) for each in settings.tolerations],
        runtimeClassName=settings.runtime_class,
        priorityClassName=settings.priority_class,
        imagePullSecrets=[{"name": secret} for secret in settings.pull_secrets],
        securityContext=_filled(
            seccompProfile={"type": "Unconfined" if target.security_options else "RuntimeDefault"},
            runAsUser=settings.user,
            runAsGroup=settings.user,
            runAsNonRoot=bool(settings.user) or None,
            supplementalGroups=settings.groups,
        ),
        containers=[_container(target, settings, image)],
        volumes=[
            {
                "name": "shm",
                "emptyDir": {"medium": "Memory", "sizeLimit": _quantity(target.shm_size)},
            },
            {"name": "files", "emptyDir": {}},
        ],
    )


def _container(target: Target, settings: Kubernetes, image: str) -> Object:
    needs, secrets = resources(target, settings), target.secret_env
    nameless_user = NAMELESS_USER if settings.user else {}
    env = {k: v for k, v in (nameless_user | target.env).items() if k not in secrets}
    return _filled(
        name=CONTAINER,
        image=image,
        args=[*KEEPER, "keep", f"{seconds_in(settings.max_silence):g}"],
        env=[
            {"name": HOST_NAME, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            # The kubelet expands $(NAME), and takes $$ for $.
            *({"name": name, "value": value.replace("$", "$$")} for name, value in env.items()),
        ],
        # A limit on CPU time would stall ranks, and make timeouts and slowdowns of that.
        resources=_filled(requests=needs, limits={k: v for k, v in needs.items() if k != "cpu"}),
        securityContext={
            "privileged": False,
            "allowPrivilegeEscalation": False,
            "capabilities": _filled(drop=["ALL"], add=target.capability_names),
        },
        volumeMounts=[
            {"name": "shm", "mountPath": "/dev/shm"},
            {"name": "files", "mountPath": str(FILES)},
        ],
        terminationMessagePolicy="FallbackToLogsOnError",
    )


def _toleration(toleration: Toleration) -> Object:
    operator = "Exists" if toleration.value is None else "Equal"
    return {"operator": operator} | toleration.model_dump(by_alias=True, exclude_none=True)


def _quantity(size: str) -> str:
    """Docker's 16g counts in powers of two."""
    return f"{size.upper().removesuffix('B')}i"


def _filled(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
