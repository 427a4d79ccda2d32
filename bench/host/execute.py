"""Runs what a target's folder still lacks, and keeps the folder true at every moment."""

import hashlib
import json
import os
import shlex
import tempfile
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.host.events import job_events
from bench.host.places import Place
from bench.host.request import Request
from bench.host.runs import TargetRun, as_lines, hold_folder
from bench.host.terminal import Terminal
from bench.model.errors import InfrastructureError, UsageError
from bench.model.events import encode
from bench.model.results import Result

Key = tuple[str, int]
"""A case id and a seed."""


class Execution:
    def __init__(self, request: Request, run: TargetRun, terminal: Terminal) -> None:
        self._request, self._run, self._terminal = request, run, terminal
        self._known = run.known_failures

    def execute(self) -> None:
        """Raises UsageError if nothing could run, and KeyboardInterrupt after saving."""
        run, environment = self._run, self._run.environment
        with hold_folder(run.folder):
            try:
                self._begin()
                self._follow()
                environment["state"] = "finished"
            except KeyboardInterrupt:
                environment["state"] = "interrupted"
                raise
            except (UsageError, InfrastructureError, OSError) as error:
                refused = isinstance(error, UsageError) and not run.planned
                environment["state"] = "refused" if refused else "failed"
                environment["problems"].append(self._redacted(str(error)))
                if refused:
                    raise UsageError(environment["problems"][-1]) from error
            finally:
                self._terminal.end_progress()
                with suppress(OSError):  # On a full disk it stays "running": cut short.
                    run.save()

    def _begin(self) -> None:
        run = self._run
        if run.environment["state"] != "queued":
            run.save_results()  # Drops a line that was cut short.
        run.environment |= {"state": "running", "problems": []}
        if job_id := os.environ.get("SLURM_JOB_ID"):
            run.environment["slurm"] = {"job": job_id, "node": os.environ.get("SLURMD_NODENAME")}
        run.save()

    def _say(self, line: str) -> None:
        self._terminal.say(self._request.name, self._redacted(line))

    def _redacted(self, text: str) -> str:
        return self._request.redact(text)

    def _follow(self) -> None:
        request, run = self._request, self._run
        with (
            tempfile.TemporaryDirectory(prefix="accel-bench-") as scratch,
            request.place(self._say, shared=run.folder) as place,
        ):
            self._scratch = Path(scratch)
            if not run.results:
                run.environment |= place.facts
            if run.planned:
                self._keep(self._results(place, run.unreported()))
            elif request.only is not None:
                run.planned = list(request.only)
                run.save_plan()
                self._keep(self._results(place, run.unreported()))
            else:
                self._keep(self._results(place, None))
            self._terminal.end_progress()
            for name in run.unreported_suites():
                self._run_external(place, name)
            for attempt in range(request.retries):
                self._retry(place, attempt + 2)

    def _results(
        self, place: Place, wanted: list[Key] | None, retrying: bool = False
    ) -> Generator[Result, None, None]:
        """Of the `wanted` cases, or else of the job's own selection."""
        job = self._request.job
        if wanted is not None:
            if not wanted:
                return
            listing = self._scratch / "cases.txt"
            listing.write_text("".join(f"{case_id} {seed}\n" for case_id, seed in wanted))
            job = replace(job, only=str(listing))
        expected = set(wanted or ())
        with closing(job_events(place, job)) as events:
            for typed in events:
                event = json.loads(encode(typed))
                kind = event.pop("event")
                if kind == "plan":
                    event["left_out"] = {e["provider"]: e["reason"] for e in event["left_out"]}
                if kind != "result":
                    if not retrying:
                        self._note(kind, event)
                elif wanted is None or (event["id"], event["seed"]) in expected:
                    assert isinstance(typed, Result)
                    yield typed

    def _note(self, kind: str, event: dict[str, Any]) -> None:
        run = self._run
        if kind == "plan":
            self._note_plan(event)
            self._terminal.begin_progress(run)
        elif kind == "canary":
            if (run.environment["canary"] or {"caught": True})["caught"]:
                run.environment["canary"] = event | {"message": self._redacted(event["message"])}
        elif kind == "environment":
            self._note_stack(event, "packages")
        run.save()

    def _note_plan(self, event: dict[str, Any]) -> None:
        run, cases = self._run, event.pop("cases")
        self._note_stack({"hardware": event.pop("hardware")}, "hardware")
        if run.planned:
            run.environment["left_out"] |= event["left_out"]
            return
        run.environment |= event
        if shard := run.environment.get("shard"):
            shard["plan"] = hashlib.sha256(" ".join(cases).encode()).hexdigest()[:16]
            shard["providers"] = sorted({case_id.split("/")[1] for case_id in cases})
        run.save()  # A resumed run takes the plan to mean that the rest is known.
        run.planned = self._request.job.share(cases)
        run.save_plan()

    def _note_stack(self, facts: dict[str, Any], key: str) -> None:
        """One folder must not mix the results of two stacks."""
        run = self._run
        old, new = run.environment.get(key, facts[key]), facts[key]
        names = ("name", "driver") if key == "hardware" else sorted(old.keys() | new.keys())
        changed = [f"{n} {old.get(n)} -> {new.get(n)}" for n in names if old.get(n) != new.get(n)]
        if changed and run.results:
            raise InfrastructureError(
                f"cannot resume on other {key} ({', '.join(changed[:5])}); use --failed-from"
            )
        run.environment |= facts

    def _completed(self, result: Result, rerun: str) -> Result:
        result.target = self._request.name
        self._known.excuse(result)
        if result.message:
            result.message = self._redacted(result.message)
        if result.red or result.known:
            result.rerun = rerun
            result.message += f"\nrerun: {rerun}"
        return result

    def _keep(self, results: Generator[Result, None, None]) -> None:
        with closing(results), (self._run.folder / "results.jsonl").open("a", buffering=1) as file:
            for result in results:
                rerun = self._request.rerun(result.id, result.seed) if result.red else ""
                file.write(as_lines([self._completed(result, rerun)]))
                self._run.results.append(result)
                self._terminal.advance(result)

    def _run_external(self, place: Place, name: str) -> None:
        from bench.host.external import run_suite

        self._say(f"running the external suite {name}")
        results = run_suite(place, self._request, name, self._scratch, self._run.folder)
        rerun = shlex.join([*self._request.command, "--external", name])
        self._run.external += [self._completed(result, rerun) for result in results]
        self._run.save_results()

    def _retry(self, place: Place, attempt: int) -> None:
        reds = {
            (result.id, result.seed): result
            for result in self._run.results
            if result.red and not (result.infrastructure or result.flaky)
            if result.attempts < attempt
        }
        if reds:
            self._say(f"attempt {attempt} at what was red")
            for again in self._results(place, list(reds), retrying=True):
                first = reds[again.id, again.seed]
                first.attempts, first.flaky = attempt, again.status == "passed"
            self._run.save_results()
