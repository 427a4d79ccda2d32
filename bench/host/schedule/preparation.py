"""Makes a target's folder before anything runs, so that a target that never reports is seen."""

import re
import socket
from collections.abc import Sequence
from pathlib import Path

import bench
from bench import registry
from bench.host.backends import backend_of
from bench.host.config.credentials import refuse_credentials
from bench.host.config.request import Request
from bench.host.reports.terminal import Terminal
from bench.host.store.folders import hold_folder, new_run_folder, runs_folder
from bench.host.store.origin import (
    mixture,
    requested_facts,
    secret_mark,
    source_digests,
)
from bench.host.store.record import RunRecord, RunState, Selection, Shard
from bench.host.store.request_file import store_request
from bench.host.store.target_run import TargetRun
from bench.model.cases import DTYPES
from bench.model.errors import InfrastructureError, UsageError
from bench.system import harness
from bench.system.plugin_files import plugin_tree
from bench.system.scratch import copy_files

_PRIVATE_SETTINGS = {
    *("env", "python", "plugins", "wheelhouse", "ca_bundle", "packages"),
    *("engine", "slurm", "kubernetes", "external", "known_failures"),
}
_IF_INSTALLED = ". If a package of the target registers it, give the target `entry_points: true`"


def prepare(request: Request) -> RunRecord:
    """Find bad input before a job is queued or a large image built."""
    target, job = request.target, request.job
    backend_of(request)  # It refuses what it cannot do.
    if request.has_only_built_in_providers and request.only is None:
        from bench.planning.plan import check_selection

        registry.load()
        try:
            check_selection(job)
        except UsageError as error:
            unheard_of = re.search(r"unknown (op|provider) .*; choose from", str(error))
            hint = _IF_INSTALLED if unheard_of else ""
            raise UsageError(f"{request.name}: {error}{hint}") from None
    if target:
        refuse_credentials(target)
        for path in [path for name in request.external for path in target.external[name].files]:
            if not path.exists():
                raise UsageError(f"{request.name}: {path}, of an external suite, does not exist")
    return _record_of(request)


def _record_of(request: Request) -> RunRecord:
    target, job, chosen_here = request.target, request.job, request.only is None
    record = RunRecord(
        target=request.name,
        typed_on=socket.gethostname(),
        typed_in=str(Path.cwd()),
        suite=job.suite,
        selection=Selection.of(job, request.job_options if chosen_here else ()),
        listed_cases=bool(job.cases or job.shape) or not chosen_here,
        dtypes=job.dtypes or list(DTYPES),
        seed=job.seed,
        repeat=job.repeat,
        timeout=job.timeout,
        sanitize=job.sanitize,
        shard=Shard(*job.part) if job.shard and chosen_here else None,
        external=list(request.external),
        bench_version=bench.__version__,
        harness=harness.digest(),
        plugins=[f"plugins/{name}" for name in plugin_tree([*map(Path, job.plugins)])][
            : len(job.plugins)
        ],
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
    """Bring the record up to date with the request's files, unless it has results of others."""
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
    copy_files(plugin_tree([*map(Path, sources)]), run.folder / "plugins")


def _check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{folder} holds an earlier run, which is never overwritten; "
            "use another --out, or --resume to finish it"
        )


def create_run(request: Request, out: Path, record: RunRecord) -> TargetRun:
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


def create_runs(
    requests: Sequence[Request], out: Path | None, nightly: bool
) -> tuple[Path, dict[str, TargetRun]]:
    records = [prepare(request) for request in requests]
    # A rerun of the reds is no night: the next one must not be compared with it.
    parent = runs_folder(nightly and all(request.only is None for request in requests))
    try:
        folder = out or new_run_folder(parent)
    except OSError as error:
        raise UsageError(f"cannot write under ./runs: {error.strerror}; use --out") from error
    for request in requests:
        _check_unused(folder / request.name)
    return folder, {
        r.name: create_run(r, folder, each) for r, each in zip(requests, records, strict=True)
    }


def reopen_runs(requests: Sequence[Request], out: Path, terminal: Terminal) -> dict[str, TargetRun]:
    runs = {request.name: TargetRun.load(out / request.name) for request in requests}
    pending = []
    for request in requests:
        run = runs[request.name]
        if not backend_of(request).has_queue:  # There, a job that still runs is followed.
            with hold_folder(run.folder):
                pass
        if run.finished and not any(run.unsettled()):
            terminal.say(run.target, "nothing to resume; --failed-from reruns what was red")
        else:
            adopt_request(request, run)
            pending.append((request, run))
    for request, run in pending:  # Only now, so that a refusal changes no folder.
        store_request(request, run.folder)
        (run.folder / "stopped.txt").unlink(missing_ok=True)
        run.stopped = ""
        if run.finished:
            run.record.state = RunState.INTERRUPTED
            run.save()
    return runs
