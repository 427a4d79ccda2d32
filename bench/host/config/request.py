"""One target and what is asked of it: the command line, resolved against the matrix."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.host.config.durations import seconds_in
from bench.host.config.overrides import DEFAULT_MATRIX, Overrides
from bench.model.errors import UsageError, unknown
from bench.model.job import Job
from bench.system.privacy import Redactor, secrets_in

if TYPE_CHECKING:
    from bench.host.config.target import Target

_ONLY_WITH = {"draws": ["explore"], "budget": ["explore", "models"]}


@dataclass(frozen=True)
class Request:
    name: str
    target: Target | None
    """None for `local`."""
    job: Job
    overrides: Overrides = field(default_factory=Overrides)
    job_options: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `job` that the command line gave."""
    only: Sequence[str] | None = None
    """Case ids to run in place of the job's selection."""
    external: Sequence[str] = ()
    """The target's external suites to run after the cases."""
    exit_first: bool = False
    """Stop at the first red result. A run that is resumed does so only if it is asked again."""

    @cached_property
    def redact(self) -> Redactor:
        own = secrets_in(self.target.env, self.target.secrets) if self.target else ()
        return Redactor([*secrets_in(os.environ), *own])

    @property
    def python(self) -> Path:
        """The interpreter for what runs outside a container."""
        own = self.target.python if self.target else self.overrides.python
        return own or Path(sys.executable)

    @property
    def has_only_built_in_providers(self) -> bool:
        """So that this host can plan for the target by itself."""
        return bool(self.target and not (self.job.plugins or self.target.entry_points))

    @property
    def retries(self) -> int:
        given = self.overrides.retries
        return given if given is not None else self.target.retries if self.target else 0

    @property
    def known_failures(self) -> list[Path]:
        paths = [
            *self.overrides.known_failures,
            *(self.target.known_failures if self.target else ()),
        ]
        return list({path.resolve(): path for path in paths}.values())

    def with_external(self, named: Sequence[str], always: bool) -> Request:
        """Named suites run alone. Otherwise all run, unless the command line picks out cases."""
        offered = list(self.target.external) if self.target else []
        for name in named:
            if name not in offered:
                problem = unknown("external suite", name, offered)
                raise UsageError(problem if offered else f"{self.name} has no external suite")
        if named:
            return replace(self, only=(), external=list(dict.fromkeys(named)))
        picks_cases = Job(**{k: v for k, v in self.job_options.items() if k != "plugins"}).narrowed
        wanted = (always or not picks_cases) and self.job.part[0] == 1
        return replace(self, external=offered if wanted else ())

    @property
    def command(self) -> list[str]:
        return ["bench", "run", *([self.name] if self.target else []), *self.overrides.arguments()]

    def rerun(self, case_id: str, seed: int) -> str:
        words = self.command
        own = {str(path) for path in self.target.plugins} if self.target else set()
        words += [w for path in self.job.plugins if path not in own for w in ("--plugin", path)]
        words += ["--timeout", f"{self.job.timeout:g}"] if self.job.timeout else []
        words += ["--sanitize"] if self.job.sanitize else []
        return shlex.join([*words, "--case", case_id, "--seed", str(seed)])


def resolve(names: Sequence[str], overrides: Overrides, **job_options: Any) -> list[Request]:
    """`job_options` holds the fields of `Job` that the command line gave."""
    job_options = {key: value for key, value in job_options.items() if value not in (None, [])}
    if "models" in job_options:
        job_options["models"] = _portable_models(job_options["models"])
    names = list(dict.fromkeys(names or ["local"]))
    for path in overrides.mounts:
        if not path.is_dir():
            raise UsageError(f"--mount {path}: no such folder")
    targets: dict[str, Target] = {}
    if names != ["local"] or overrides.matrix or _redefines_local(DEFAULT_MATRIX):
        from bench.host.config.matrix import load_matrix

        matrix = load_matrix(overrides.matrix or DEFAULT_MATRIX)
        targets = {
            name: _overridden(matrix.target(name), overrides) for name in names if name != "local"
        }
    if targets and overrides.platform:
        raise UsageError("--platform applies to `local`; a matrix target names its own")
    local = Job(platform=overrides.platform or "auto", share_devices=True)
    requests = []
    for name in names:
        job = _job_of(targets[name]) if name in targets else local
        plugins = [*job.plugins, *map(str, job_options.get("plugins", []))]
        for plugin in plugins:
            if not Path(plugin).is_file():
                raise UsageError(f"plug-in {plugin}: no such file")
        plugins = list({Path(plugin).resolve(): plugin for plugin in plugins}.values())
        if "draws" in job_options:  # It takes the place of the target's budget.
            job = replace(job, budget=None)
        job = replace(replace(job, **job_options), plugins=plugins)
        options = job_options
        if "models" in options and not {"models", "perf"} & set(job.suites):
            if "suite" in options:
                raise UsageError("--model goes with --suite models or --suite perf")
            job, options = replace(job, suite="models"), options | {"suite": "models"}
        if {"models", "perf"} & set(job.suites) and not job.cases:
            job.models = _portable_models(job.models)
        for option, suites in _ONLY_WITH.items():
            if option in job_options and (job.cases or job.shape or not {*suites} & {*job.suites}):
                raise UsageError(f"--{option} goes with --suite {' or '.join(suites)}")
        requests.append(Request(name, targets.get(name), job, overrides, options))
    return requests


def _portable_models(words: Sequence[str]) -> list[str]:
    """Files are read here, so that no container or node needs them."""
    from bench.served.sources import portable

    return list(dict.fromkeys(map(portable, words)))


def _redefines_local(matrix: Path) -> bool:
    """`local` needs no matrix, but a target of that name must be refused and not passed over."""
    return matrix.is_file() and bool(
        re.search(rb"[\s{,][\"']?local[\"']? *:\s", matrix.read_bytes())
    )


def _overridden(target: Target, overrides: Overrides) -> Target:
    changes: dict[str, Any] = {"base": overrides.base} if overrides.base else {}
    for name in ("wheelhouse", "ca_bundle", "python"):
        if path := getattr(overrides, name):
            changes[name] = path.absolute()
    return target.model_copy(update=changes)


def _job_of(target: Target) -> Job:
    return Job(
        suite=",".join(target.suite),
        draws=target.draws,
        budget=seconds_in(target.budget) if target.budget else None,
        models=target.models,
        ops=target.ops,
        providers=target.providers,
        dtypes=target.dtypes,
        modes=target.modes,
        plugins=[str(path) for path in target.plugins],
        timeout=target.timeout,
        platform=target.platform,
        arch=target.arch,
        devices=target.device_count,
        nodes=target.nodes,
        fabric=target.fabric or "",
        offered_world_sizes=target.world_sizes,
        share_devices=target.share_devices,
        require=target.require,
    )
