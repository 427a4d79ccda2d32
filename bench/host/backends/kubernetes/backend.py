"""Runs a target in the pods of a Job. An engine builds its image, and pushes it to a registry.

The client library is imported only to reach a cluster, since that takes a second.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from bench.host.backends.engine.backend import EngineBackend
from bench.host.backends.engine.client import engine
from bench.host.backends.engine.images import push
from bench.host.backends.engine.leftovers import owner
from bench.host.backends.kubernetes.manifest import Object, job_name, manifest
from bench.host.backends.protocol import Backend, Check, Containers, Interpreter, Say
from bench.host.config.kubernetes import Kubernetes
from bench.host.config.request import Request
from bench.host.config.target import Target
from bench.host.store.record import ImageRecord
from bench.model.errors import UsageError


@dataclass
class KubernetesBackend(Backend):
    name: str
    target: Target
    settings: Kubernetes
    image: ImageRecord | None = None
    """An earlier run's, in place of one that is built now."""

    @property
    def containers(self) -> Containers:
        return self

    @property
    def _builder(self) -> EngineBackend:
        return EngineBackend(self.target)

    @contextmanager
    def open(
        self, say: Say, shared: Path = Path(), with_devices: bool = True
    ) -> Iterator[Interpreter]:
        if not with_devices:
            with self._builder.open(say, shared, with_devices) as python:
                yield python
            return
        from bench.host.backends.kubernetes.cluster import connected
        from bench.host.backends.kubernetes.interpreter import PodInterpreter
        from bench.host.backends.kubernetes.job import delete_abandoned_jobs, running_job

        with connected(self.settings) as cluster:
            if count := delete_abandoned_jobs(cluster):
                say(f"deleted {count} Job(s) of runs that were killed")
            image = self.image or self.build(say, pull=False)
            with running_job(cluster, self._manifest(image.pushed), self.settings, say) as job:
                yield PodInterpreter(job, self.target, image)

    def _manifest(self, image: str | None = None) -> Object:
        repository = f"{self.settings.registry}/accel-bench-{self.target.platform}"
        image = image or f"{repository}@sha256:{0:064}"
        return manifest(job_name(self.name), self.target, self.settings, image, owner())

    def build(self, say: Say, pull: bool) -> ImageRecord:
        image = self._builder.build(say, pull)
        with engine(self.target.engine) as client:
            return replace(image, pushed=push(client, image.tag, str(self.settings.registry), say))

    def shell(self, command: Sequence[str], files: Sequence[Path], say: Say) -> int:
        raise UsageError(
            f"{self.name} runs on Kubernetes, where `bench shell` opens no terminal. While the "
            "target runs, `kubectl exec -it POD -- bash` enters its pod."
        )

    def command_line(self, request: Request) -> str:
        text = yaml.safe_dump(self._manifest(), sort_keys=False, width=100)
        note = f"# the Job; `bench build {self.name}` pushes the image, and gives its true digest"
        return f"{note}\n{text}".rstrip()

    def checks(self) -> Iterator[Check]:
        from bench.host.backends.kubernetes.checks import check_cluster, check_nodes

        yield Check("cluster", lambda: check_cluster(self.settings, self._manifest()))
        yield Check("nodes", lambda: check_nodes(self.target, self.settings), vital=False)
        yield from self._builder.building_checks()
