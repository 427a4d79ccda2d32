"""Runs one target, and keeps its folder true at every moment."""

import json
import os
import shutil
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

import bench
from bench import registry
from bench.cases import DTYPES
from bench.errors import InfrastructureError, UsageError
from bench.host.events import job_events
from bench.host.request import Request
from bench.host.runs import FORMAT_VERSION, TargetRun, write_atomically
from bench.host.terminal import Terminal
from bench.privacy import redact, secrets_in, shareable
from bench.results import Result
from bench.suites import preview


def check_unused(out: Path, request: Request) -> None:
    folder = out / request.name
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{folder} holds an earlier run, which is never overwritten; use another --out"
        )


class Execution:
    def __init__(self, request: Request, out: Path, terminal: Terminal) -> None:
        self._request, self._terminal = request, terminal
        target, job = request.target, request.job
        self._secrets = secrets_in(os.environ, only_by_name=True)
        self._secrets += secrets_in(target.env if target else {}, only_by_name=False)
        environment: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "bench_version": bench.__version__,
            "target": request.name,
            "state": "running",
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "suite": job.suite,
            "dtypes": job.dtypes or list(DTYPES),
            "seed": job.seed,
            "repeat": job.repeat,
            "timeout": job.timeout,
            "plugins": [f"plugins/{n}/{Path(path).name}" for n, path in enumerate(job.plugins)],
            "settings": None,
            "problems": [],
            "canary": None,
            "required": [],
            "left_out": {},
        }
        if target:
            private = {"env", "python", "plugins", "wheelhouse", "ca_bundle", "packages"}
            settings = target.model_dump(mode="json", exclude=private, exclude_defaults=True)
            environment["settings"] = settings | {"env": shareable(target.env)}
        self.run = TargetRun(out / request.name, environment)

    def execute(self) -> None:
        """Raises UsageError before anything ran, and KeyboardInterrupt after saving."""
        request, run = self._request, self.run
        if request.target and not request.job.plugins:
            registry.load()
            preview(request.job)  # Before a large image is built for nothing.
        with self._claim() as results:
            try:
                self._follow(results)
                run.environment["state"] = "finished"
            except UsageError:
                shutil.rmtree(run.folder)
                raise
            except KeyboardInterrupt:
                run.environment["state"] = "interrupted"
                raise
            except (InfrastructureError, OSError) as error:
                run.environment["state"] = "failed"
                run.environment["problems"].append(redact(str(error), self._secrets))
            finally:
                self._terminal.end_progress()
                with suppress(
                    OSError
                ):  # On a full disk it stays "running", which reads as cut short.
                    run.save()

    def _claim(self) -> TextIO:
        run = self.run
        try:
            run.folder.mkdir(parents=True, exist_ok=True)
            results = (run.folder / "results.jsonl").open("x", buffering=1)
            run.save()
            for source, copy in zip(
                self._request.job.plugins, run.environment["plugins"], strict=True
            ):
                (run.folder / copy).parent.mkdir(parents=True)
                shutil.copyfile(source, run.folder / copy)
        except OSError as error:
            kind = (
                InfrastructureError if error.strerror and "space" in error.strerror else UsageError
            )
            raise kind(f"cannot write {error.filename or run.folder}: {error.strerror}") from error
        return results

    def _follow(self, results: TextIO) -> None:
        request, run = self._request, self.run
        with request.place(lambda line: self._terminal.say(request.name, line)) as place:
            run.environment |= place.facts
            with closing(job_events(place, request.job)) as events:
                for event in events:
                    kind = event.pop("event")
                    if kind == "result":
                        self._record(Result(**event), results)
                    else:
                        self._note(kind, event)

    def _note(self, kind: str, event: dict[str, Any]) -> None:
        run = self.run
        if kind == "plan":
            run.planned = event.pop("cases")
            write_atomically(run.folder / "plan.txt", "".join(f"{i}\n" for i in run.planned))
            run.environment |= event
            self._terminal.begin_progress(run)
        elif kind == "canary":
            if (run.environment["canary"] or {"caught": True})["caught"]:
                run.environment["canary"] = event
        else:
            run.environment |= event
        run.save()

    def _record(self, result: Result, results: TextIO) -> None:
        result.target = self._request.name
        if result.message:
            result.message = redact(result.message, self._secrets)
        if result.red:
            result.rerun = self._request.rerun(result.id, result.seed)
            result.message += f"\nrerun: {result.rerun}"
        results.write(json.dumps(result.to_json()) + "\n")
        self.run.results.append(result)
        self._terminal.advance(result)
