"""Makes a target's folder before anything runs, so that a target that never reports is seen."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import bench
from bench import registry
from bench.host.request import Overrides, Request, resolve
from bench.host.runs import TargetRun, write_atomically
from bench.model.cases import DTYPES
from bench.model.errors import InfrastructureError, UsageError
from bench.privacy import stack_variables
from bench.suites import preview

_PRIVATE_SETTINGS = {
    *("env", "python", "plugins", "wheelhouse", "ca_bundle", "packages"),
    *("engine", "slurm", "external", "known_failures"),
}


def prepare(request: Request) -> dict[str, Any]:
    """Find bad input before a job is queued or a large image built. Returns the run's facts."""
    target, job = request.target, request.job
    if target and not job.plugins and request.only is None:
        registry.load()
        try:
            preview(job)
        except UsageError as error:
            raise UsageError(f"{request.name}: {error}") from None
    facts: dict[str, Any] = {
        "bench_version": bench.__version__,
        "suite": job.suite,
        "dtypes": job.dtypes or list(DTYPES),
        "seed": job.seed,
        "repeat": job.repeat,
        "timeout": job.timeout,
        "plugins": [f"plugins/{n}/{Path(path).name}" for n, path in enumerate(job.plugins)],
        "external": list(request.external),
        "listed_cases": bool(job.cases) or request.only is not None,
    }
    if job.shard and request.only is None:
        facts["shard"] = dict(zip(("number", "count"), job.part, strict=True))
    if request.known_failures:
        from bench.host.known_file import load_known

        facts["known_failures"] = list(
            map(asdict, load_known(request.known_failures, request.name))
        )
    if target:
        for path in [path for name in request.external for path in target.external[name].files]:
            if not path.exists():
                raise UsageError(f"{request.name}: {path}, of an external suite, does not exist")
        settings = target.model_dump(mode="json", exclude=_PRIVATE_SETTINGS, exclude_defaults=True)
        facts["settings"] = settings | {"env": stack_variables(target.env)}
    return facts


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{folder} holds an earlier run, which is never overwritten; "
            "use another --out, or --resume to finish it"
        )


def claim(request: Request, out: Path, facts: dict[str, Any]) -> TargetRun:
    run = TargetRun.absent(out / request.name)
    run.environment |= facts
    try:
        run.folder.mkdir(parents=True, exist_ok=True)
        (run.folder / "results.jsonl").touch(exist_ok=False)
        run.save()
        store_request(request, run.folder)
        for source, copy in zip(request.job.plugins, facts["plugins"], strict=True):
            (run.folder / copy).parent.mkdir(parents=True)
            shutil.copyfile(source, run.folder / copy)
    except OSError as error:
        kind = InfrastructureError if error.strerror and "space" in error.strerror else UsageError
        raise kind(f"cannot write {error.filename or run.folder}: {error.strerror}") from error
    return run


def store_request(request: Request, folder: Path) -> None:
    """Only the command line is kept. The matrix, which may hold secrets, is read again."""
    overrides = request.overrides
    if request.target and not overrides.matrix:
        overrides = replace(overrides, matrix=Path("matrix.yaml"))
    stored = {
        "target": request.name,
        "overrides": vars(overrides),
        "selection": request.selection,
        "only": request.only,
        "external": request.external,
    }
    text = json.dumps(stored, indent=2, default=lambda p: str(p.absolute() if p.exists() else p))
    write_atomically(folder / "request.json", text + "\n")


def stored_request(
    folder: Path, overrides: Overrides, name: str | None = None, **selection: Any
) -> Request:
    """What was asked of the target in this folder. The arguments take precedence."""
    try:
        stored = json.loads((folder / "request.json").read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"{folder} does not say how it was started: {error}") from error
    earlier = stored["overrides"]
    earlier |= {
        k: Path(earlier[k]) for k in ("matrix", "wheelhouse", "ca_bundle", "python") if earlier[k]
    }
    earlier |= {k: list(map(Path, earlier[k])) for k in ("mounts", "known_failures")}
    given = {key: value for key, value in vars(overrides).items() if value not in (None, ())}
    (request,) = resolve(
        [name or stored["target"]], Overrides(**earlier | given), **stored["selection"] | selection
    )
    offered = request.target.external if request.target else {}
    external = [suite for suite in stored["external"] if suite in offered]
    return replace(request, only=stored["only"], external=external)
