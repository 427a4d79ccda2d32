"""Where a target runs. `backend_of` is the only code that tells from a target's keys.

All but the local one are imported on demand, since their libraries would slow down every local run.
"""

from bench.host.backends.local import LocalBackend
from bench.host.backends.protocol import Backend, Containers
from bench.host.config.request import Request
from bench.host.store.record import ImageRecord
from bench.model.errors import UsageError


def backend_of(request: Request, image: ImageRecord | None = None) -> Backend:
    """`image` is an earlier run's, to use in place of one that is built now."""
    target, mounts = request.target, request.overrides.mounts
    if not target:
        return LocalBackend(request.python, mounts=mounts)
    under_srun = bool(target.slurm and target.slurm.srun_args)
    if mounts and (under_srun or (not target.python and (target.kubernetes or target.engine))):
        raise UsageError(f"{request.name}: --mount needs a target that runs on this host")
    backend: Backend
    if target.slurm and under_srun:
        from bench.host.backends.slurm.srun import SrunBackend

        backend = SrunBackend(target, target.slurm)
    elif target.python:
        backend = LocalBackend(target.python, target, mounts, target.env)
    elif target.kubernetes:
        from bench.host.backends.kubernetes.backend import KubernetesBackend

        backend = KubernetesBackend(request.name, target, target.kubernetes, image)
    else:
        from bench.host.backends.engine.backend import EngineBackend

        backend = EngineBackend(target, mounts, image)
    if target.slurm:
        from bench.host.backends.slurm.backend import SlurmBackend

        return SlurmBackend(target.slurm, backend, target, mounts)
    return backend


def containers_of(request: Request) -> Containers:
    if containers := backend_of(request).containers:
        return containers
    raise UsageError(f"{request.name} runs without a container, so it has no image")
