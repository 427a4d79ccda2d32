"""A red result of a stored run, and its investigation beside the devices."""

import base64
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.host.backends import backend_of
from bench.host.backends.event_stream import events
from bench.host.backends.local import LocalBackend
from bench.host.backends.protocol import Backend, Interpreter
from bench.host.config.overrides import Overrides
from bench.host.config.request import Request
from bench.host.config.target import Target
from bench.host.store.origin import stack_settings
from bench.host.store.record import ImageRecord
from bench.host.store.request_file import stored_mounts, stored_request
from bench.host.store.target_run import TargetRun, load_runs
from bench.host.verdict.causes import by_cause
from bench.model.errors import UsageError, unknown
from bench.model.events import (
    BundleFile,
    Confirmed,
    Shrunk,
)
from bench.model.investigation import ReproRequest
from bench.model.job import Job
from bench.model.results import Result
from bench.system.privacy import Redactor, is_secret, only_describes_an_image, secrets_in
from bench.system.scratch import scratch_folder

MOST_EARLIER_CASES = 2000
_CONTAINER_KEYS = (
    "platform",
    "arch",
    "base",
    "devices",
    "cdi",
    "shm_size",
    "memory",
    "capabilities",
    "security_options",
)


@dataclass(frozen=True)
class Findings:
    confirmed: Confirmed
    shrunk: Shrunk | None
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Failure:
    run: TargetRun
    result: Result
    extra_env: Mapping[str, str]
    given_mounts: Sequence[Path] = ()
    elsewhere: Sequence["Failure"] = ()
    """The same cause, on each other target that has it."""

    @property
    def env(self) -> dict[str, str]:
        """The run's ordinary variables, and those given by hand. A bundle carries these."""
        record = self.run.record
        found = {} if self.image else stack_settings(record)
        stored = {k: v for k, v in found.items() if not only_describes_an_image(k)} | record.env
        kept = {k: v for k, v in stored.items() if not k.endswith("_VISIBLE_DEVICES")}
        return {k: v for k, v in {**kept, **self.extra_env}.items() if k not in self.secret_env}

    @cached_property
    def secret_env(self) -> dict[str, str]:
        """From the matrix if it is at hand, or given by hand. These are used and never written."""
        names, own = self.run.record.secrets, self._request and self._request.target
        given = {k: v for k, v in self.extra_env.items() if k in names or is_secret(k, v)}
        return {**(own.secret_env if own else {}), **given}

    @cached_property
    def redact(self) -> Redactor:
        return Redactor([*secrets_in(os.environ), *secrets_in(self.secret_env, self.secret_env)])

    @cached_property
    def mounts(self) -> Sequence[Path]:
        """The working copies given by hand, or else the run's. The failure may lie in one."""
        mounts = self.given_mounts or stored_mounts(self.run.folder)
        for path in mounts:
            if not path.is_dir():
                raise UsageError(f"the working copy {path} is not there; name it with --mount")
        return mounts

    @property
    def image(self) -> ImageRecord | None:
        return self.run.record.image

    @property
    def platform(self) -> str:
        assert self.run.record.hardware  # It has results.
        return self.run.record.hardware.platform

    @property
    def division(self) -> dict[str, Any]:
        """Job settings that divide the ranks into nodes as the run did, but on one machine."""
        nodes = self.run.record.hardware.nodes if self.run.record.hardware else 1
        return {"nodes": nodes, "one_machine": True} if nodes > 1 else {}

    @cached_property
    def _request(self) -> Request | None:
        """None where the run's matrix is not at hand, as on another machine."""
        overrides = Overrides(mounts=self.mounts)
        try:
            return stored_request(self.run.folder, overrides, plugins=self.plugins)
        except UsageError:
            return None

    @property
    def target(self) -> Target:
        """The run's container settings, on its cluster or remote engine, or else on this host."""
        stored = {k: v for k, v in (self.run.record.settings or {}).items() if k in _CONTAINER_KEYS}
        # A run without a container has no base; bisect gives it one.
        target = Target.model_validate({"platform": self.platform, "base": "none"} | stored)
        changes: dict[str, Any] = {"env": self.env | self.secret_env, "secrets": [*self.secret_env]}
        remote = self._request.target if self._request else None
        if remote and remote.kubernetes and self.image and self.image.pushed:
            changes |= {"kubernetes": remote.kubernetes, "network": remote.network}
        if remote and remote.engine:
            return target.model_copy(update=changes | {"engine": remote.engine})
        return target.model_copy(update=changes | {"devices": target.device_count})

    @property
    def _python(self) -> Path:
        """The run's own, if it is on this host."""
        own = self._request.python if self._request else None
        return own if own and own.exists() else Path(sys.executable)

    @property
    def plugins(self) -> list[Path]:
        return [self.run.folder / name for name in self.run.record.plugins]

    def on_each_target(self) -> list["Failure"]:
        """This one first."""
        everywhere = [self, *self.elsewhere]
        return [
            replace(each, elsewhere=[other for other in everywhere if other is not each])
            for each in everywhere
        ]

    def backend(self, python: Path | None) -> Backend:
        """The run's own image, or else an interpreter of this host: `python`, or the run's."""
        if self.image:
            return backend_of(self.request_for("repro", self.target), self.image)
        env = self.env | self.secret_env
        return LocalBackend(python or self._python, mounts=self.mounts, env=env)

    def request_for(self, name: str, target: Target) -> Request:
        return Request(name, target, Job(), Overrides(mounts=self.mounts))

    def investigate(self, python: Interpreter, tries: int, seconds: float | None) -> Findings:
        result = self.result
        same_ranks = [r for r in self.run.results if r.rank_set == result.rank_set]
        runs = [(r.id, r.seed) for r in same_ranks[: same_ranks.index(result) + 1]]
        order = ReproRequest(
            runs[-MOST_EARLIER_CASES:], result.kind, result.message, tries, seconds
        )
        job = Job(
            platform=self.platform,
            timeout=self.run.record.timeout,
            sanitize=self.run.record.sanitize,
            plugins=python.copy_plugins(self.plugins),
            **self.division,
            events=True,
        )
        confirmed, shrunk, files = None, None, defaultdict[str, bytearray](bytearray)
        with scratch_folder() as folder:
            path = folder / "order.json"
            path.write_text(json.dumps(asdict(order)))
            for event in events(
                python, ["-m", "bench.repro", python.copy_in(path), *job.arguments()]
            ):
                match event:
                    case BundleFile():
                        files[event.name] += base64.b64decode(event.content)
                    case Confirmed():
                        confirmed = replace(event, otherwise=self.redact(event.otherwise))
                    case Shrunk():
                        shrunk = event
        assert confirmed
        return Findings(confirmed, shrunk, {name: bytes(data) for name, data in files.items()})


def failures(
    folder: Path,
    case: str | None,
    target: str | None,
    variables: Sequence[str],
    mounts: Sequence[Path] = (),
) -> list[Failure]:
    """The named case on the first target where it is red; with no case, one for each cause."""
    if malformed := [text for text in variables if not re.match(r"\w+=", text)]:
        raise UsageError(f"--env takes NAME=VALUE, not {malformed[0]!r:.20}")
    env = dict(text.split("=", 1) for text in variables)
    runs = load_runs(folder)
    if target and target not in {run.target for run in runs}:
        raise UsageError(unknown("target", target, [run.target for run in runs]))
    by_target = {run.target: run for run in runs if target in (None, run.target)}
    wrong = [
        result
        for run in by_target.values()
        for result in run.results
        if result.ran and case in (None, result.id) and (result.red or result.status == "xfailed")
    ]
    found = []
    for group in by_cause(wrong):
        quickest = {r.target: r for r in sorted(group, key=lambda r: r.seconds, reverse=True)}
        first, *others = (
            Failure(run, quickest[name], env, mounts)
            for name, run in by_target.items()
            if name in quickest
        )
        found.append(replace(first, elsewhere=others))
    if case and not found:
        seen = {r.status for run in runs for r in run.results if r.id == case}
        state = f"is not red for a fault of its own ({', '.join(seen)})" if seen else "did not run"
        raise UsageError(f"{case} {state} in {folder}")
    if case:
        return [min(found, key=lambda failure: list(by_target).index(failure.run.target))]
    return found
