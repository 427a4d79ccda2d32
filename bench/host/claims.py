"""Makes a target's folder before anything runs, so that a target that never reports is seen."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import bench
from bench import registry
from bench.host.request import Overrides, Request, resolve
from bench.host.store.decoding import convert, decode
from bench.host.store.folders import write_atomically
from bench.host.store.migration import upgraded_selection
from bench.host.store.origin import (
    harness_digest,
    mixture,
    requested_facts,
    secret_mark,
    source_digests,
)
from bench.host.store.record import RunRecord, Selection, Shard
from bench.host.store.run import TargetRun
from bench.model.cases import DTYPES
from bench.model.errors import InfrastructureError, UsageError, unknown
from bench.model.job import Job
from bench.planning.plan import preview

_PRIVATE_SETTINGS = {
    *("env", "python", "plugins", "wheelhouse", "ca_bundle", "packages"),
    *("engine", "slurm", "external", "known_failures"),
}


def prepare(request: Request) -> RunRecord:
    """Find bad input before a job is queued or a large image built."""
    target, job = request.target, request.job
    if target and not job.plugins and request.only is None:
        registry.load()
        try:
            preview(job)
        except UsageError as error:
            raise UsageError(f"{request.name}: {error}") from None
    if target:
        for path in [path for name in request.external for path in target.external[name].files]:
            if not path.exists():
                raise UsageError(f"{request.name}: {path}, of an external suite, does not exist")
    return _record_of(request)


def _record_of(request: Request) -> RunRecord:
    target, job, chosen_here = request.target, request.job, request.only is None
    record = RunRecord(
        target=request.name,
        suite=job.suite,
        selection=Selection.of(job, request.selection if chosen_here else ()),
        listed_cases=bool(job.cases or job.shape) or not chosen_here,
        dtypes=job.dtypes or list(DTYPES),
        seed=job.seed,
        repeat=job.repeat,
        timeout=job.timeout,
        shard=Shard(*job.part) if job.shard and chosen_here else None,
        external=list(request.external),
        bench_version=bench.__version__,
        harness=harness_digest(),
        plugins=[f"plugins/{n}/{Path(path).name}" for n, path in enumerate(job.plugins)],
        sources=source_digests(job.plugins, request.overrides.mounts),
    )
    if request.known_failures:
        from bench.host.known.file import load_known

        record.known_failures = load_known(request.known_failures, request.name)
    if target:
        secrets = target.secret_env
        record.secrets = {name: secret_mark(name, value) for name, value in secrets.items()}
        record.settings = target.model_dump(
            mode="json", exclude=_PRIVATE_SETTINGS, exclude_defaults=True
        )
        record.settings["env"] = {k: v for k, v in target.env.items() if k not in secrets}
    return record


def adopt_request(request: Request, run: TargetRun) -> None:
    """Bring the record up to date with the request's files, unless that would make a mixture."""
    record, now = run.record, _record_of(request)
    if changed := mixture(requested_facts(record), requested_facts(now)):
        if run.everything:
            raise UsageError(
                f"{run.folder} has results of other code or settings ({changed}); "
                "start a new run, or use --failed-from"
            )
        record.harness, record.sources, record.secrets = now.harness, now.sources, now.secrets
        record.plugins, record.dtypes, record.suite = now.plugins, now.dtypes, now.suite
        run.planned = []
        _copy_plugins(request.job.plugins, run)
    record.settings, record.timeout = now.settings, now.timeout
    record.known_failures = [*now.known_failures, *(e for e in record.known_failures if e.shipped)]


def _copy_plugins(sources: Sequence[str], run: TargetRun) -> None:
    for source, copy in zip(sources, run.record.plugins, strict=True):
        (run.folder / copy).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, run.folder / copy)


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{folder} holds an earlier run, which is never overwritten; "
            "use another --out, or --resume to finish it"
        )


def claim(request: Request, out: Path, record: RunRecord) -> TargetRun:
    run = TargetRun(out / request.name, record)
    try:
        run.folder.mkdir(parents=True, exist_ok=True)
        (run.folder / "results.jsonl").touch(exist_ok=False)
        run.save()
        store_request(request, run.folder)
        _copy_plugins(request.job.plugins, run)
    except OSError as error:
        kind = InfrastructureError if error.strerror and "space" in error.strerror else UsageError
        raise kind(f"cannot write {error.filename or run.folder}: {error.strerror}") from error
    return run


@dataclass(frozen=True)
class StoredRequest:
    """request.json. Only the command line is kept: the matrix may hold secrets."""

    target: str
    overrides: Overrides
    selection: dict[str, Any]
    only: Sequence[str] | None
    external: Sequence[str]


def store_request(request: Request, folder: Path) -> None:
    overrides = request.overrides
    if request.target and not overrides.matrix:
        overrides = replace(overrides, matrix=Path("matrix.yaml"))
    stored = StoredRequest(
        request.name, overrides, dict(request.selection), request.only, request.external
    )
    text = json.dumps(
        asdict(stored), indent=2, default=lambda p: str(p.absolute() if p.exists() else p)
    )
    write_atomically(folder / "request.json", text + "\n")


def stored_request(
    folder: Path, overrides: Overrides, name: str | None = None, **selection: Any
) -> Request:
    """What was asked of the target in this folder. The arguments take precedence."""
    path = folder / "request.json"
    try:
        stored = decode(StoredRequest, path.read_bytes())
        earlier = upgraded_selection(stored.selection)
        for key in earlier.keys() - Job.__dataclass_fields__.keys():
            raise ValueError(unknown("option", key, Job.__dataclass_fields__))
        job = convert(Job, earlier)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} does not say how the run was started: {error}") from error
    given = {key: value for key, value in vars(overrides).items() if value not in (None, ())}
    (request,) = resolve(
        [name or stored.target],
        replace(stored.overrides, **given),
        **{key: getattr(job, key) for key in earlier} | selection,
    )
    offered = request.target.external if request.target else {}
    external = [suite for suite in stored.external if suite in offered]
    return replace(request, only=stored.only, external=external)
