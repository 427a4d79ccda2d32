"""Runs what a target's folder still lacks, and saves each result as it arrives."""

import hashlib
import json
import os
import shlex
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from bench.host.backends import backend_of
from bench.host.backends.event_stream import Discredited, job_events
from bench.host.backends.protocol import Interpreter
from bench.host.config.request import Request
from bench.host.reports.terminal import Terminal
from bench.host.schedule.carried import carried_cases
from bench.host.schedule.preparation import adopt_request
from bench.host.store.folders import hold_folder
from bench.host.store.origin import all_facts, by_name, differences, file_digests, mixture
from bench.host.store.record import RunState, SlurmJob
from bench.host.store.target_run import CaseSeed, TargetRun, as_lines
from bench.host.verdict.known_failures import apply_known, known_failures, shipped_for
from bench.model.errors import InfrastructureError, UsageError
from bench.model.events import Added, Canary, Event, Planned, Sharpness
from bench.model.results import Result
from bench.model.stack import Software
from bench.system.scratch import scratch_folder


class _FirstRed(Exception):
    """Ends a run under `--exitfirst`. Only the host knows which failures are excused."""


class Execution:
    def __init__(self, request: Request, run: TargetRun, terminal: Terminal) -> None:
        self._request, self._run, self._terminal = request, run, terminal
        self._known = known_failures(run)
        self._carried: list[str] = []

    def execute(self) -> None:
        """Raises UsageError if nothing could run, and KeyboardInterrupt after saving."""
        run, record = self._run, self._run.record
        with hold_folder(run.folder), ThreadPoolExecutor(1) as background:
            # Read while the runner imports torch, so that it adds no time.
            self._shipped = background.submit(shipped_for, self._request.name)
            try:
                self._begin()
                self._run_unsettled()
                record.state = RunState.FINISHED
            except _FirstRed:
                record.state = RunState.STOPPED
            except KeyboardInterrupt as interrupt:
                record.state = RunState.INTERRUPTED
                record.problems += map(self._request.redact, getattr(interrupt, "__notes__", ()))
                raise
            except (UsageError, InfrastructureError, OSError) as error:
                refused = isinstance(error, UsageError) and not run.planned
                record.state = RunState.REFUSED if refused else RunState.FAILED
                record.problems.append(self._request.redact(str(error)))
                if refused:
                    raise UsageError(record.problems[-1]) from error
            finally:
                self._terminal.end_progress()
                with suppress(OSError):  # On a full disk it stays "running": cut short.
                    run.save()

    def _begin(self) -> None:
        run, record = self._run, self._run.record
        adopt_request(self._request, run)  # Files may have been edited while a job was queued.
        if record.state != RunState.QUEUED:
            run.save_results()  # Drops a line that was cut short.
        record.state, record.problems = RunState.RUNNING, []
        if job := os.environ.get("SLURM_JOB_ID"):
            record.slurm = SlurmJob(job, os.environ.get("SLURMD_NODENAME"))
        run.save()

    def _say(self, line: str) -> None:
        self._terminal.say(self._request.name, self._request.redact(line))

    def _run_unsettled(self) -> None:
        request, run = self._request, self._run
        with (
            scratch_folder() as self._scratch,
            backend_of(request).open(self._say, run.folder) as python,
        ):
            self._note_stack(image=python.image)
            run.record.devices = [{"index": d.index, "name": d.name} for d in python.devices]
            cases, suites = run.unsettled()
            try:
                if run.planned:
                    self._store(self._results(python, cases), resumed=True)
                elif request.only is not None:
                    self._store(
                        self._results(python, [(i, s) for i in request.only for s in run.seeds])
                    )
                else:
                    self._store(self._results(python, None))
                    carried = [(i, seed) for i in self._carried for seed in run.seeds]
                    self._store(self._results(python, carried))
            finally:
                self._terminal.end_progress()
                self._check_plugins()
            for name in suites:
                self._run_external(python, name)
            for attempt in range(request.retries):
                self._retry(python, attempt + 2)

    def _check_plugins(self) -> None:
        """New ranks load the plug-ins again, so an edit would mix two versions in one run."""
        run, plugins = self._run, self._request.job.plugins
        now = by_name(file_digests([path for path in plugins if Path(path).is_file()]))
        edits = differences({name: run.record.sources.get(name) for name in now}, now)
        if edits and run.results:
            run.record.doubts.append(f"the run mixes two versions of code ({'; '.join(edits)})")

    def _results(
        self, python: Interpreter, wanted: Sequence[CaseSeed] | None, may_grow: bool = True
    ) -> Generator[Result, None, None]:
        """Of the `wanted` cases, or else of the job's own selection."""
        job = self._request.job
        if wanted is not None:
            if not wanted:
                return
            stored, listing = self._run.stored_cases(), self._scratch / "cases.jsonl"
            lines = ({"id": i, "seed": seed, "case": stored.get(i)} for i, seed in wanted)
            listing.write_text("".join(json.dumps(line) + "\n" for line in lines))
            job = replace(job, only=str(listing))
        # The runner also reports a skip for every seed, and may add a case that we already have.
        awaited, planned = set(wanted or ()), set(self._run.planned)
        try:
            with closing(job_events(python, job)) as events:
                for event in events:
                    if isinstance(event, Result):
                        if (event.id, event.seed) in awaited or event.id not in planned:
                            yield event
                    elif not isinstance(event, Added):
                        self._note(event)
                    elif may_grow and event.id not in planned:
                        self._add(event)
                    else:
                        planned.add(event.id)
        except Discredited as error:
            self._run.record.doubts.append(self._request.redact(str(error)))

    def _add(self, added: Added) -> None:
        if added.id in self._carried:  # It has been drawn again, and need not run twice.
            self._carried.remove(added.id)
        else:
            self._run.extend_plan({added.id: added.case})
            self._terminal.extend_progress(len(self._run.seeds))

    def _note(self, event: Event) -> None:
        run = self._run
        match event:
            case Planned():
                self._note_stack(hardware=event.hardware)
                self._note_plan(event)
                if unsettled := run.unsettled()[0]:
                    self._terminal.begin_progress(run, len(unsettled))
            case Software():
                self._note_stack(**vars(event))
                self._apply_known_failures()
            case Sharpness() if event not in run.record.sharpness:
                run.record.sharpness.append(event)
            case Canary() if not run.record.canary or run.record.canary.caught:
                run.record.canary = replace(event, message=self._request.redact(event.message))
        run.save()

    def _note_plan(self, plan: Planned) -> None:
        run, record = self._run, self._run.record
        if run.planned:
            return
        record.left_out, record.required = plan.left_out, plan.required
        record.plan_notes = plan.notes
        if record.shard:
            record.shard.plan = hashlib.sha256(" ".join(plan.cases).encode()).hexdigest()[:16]
            record.shard.providers = sorted({case_id.split("/")[1] for case_id in plan.cases})
        if plan.model_map:
            run.save_model_map(plan.model_map)
        run.save()  # A resumed run takes the plan to mean that the rest is known.
        run.planned = (
            self._request.job.share(list(plan.cases)) if record.shard else list(plan.cases)
        )
        carried = carried_cases(run, self._request.job) if self._request.only is None else {}
        self._carried = list(carried)
        run.save_cases({case_id: plan.cases[case_id] for case_id in run.planned} | carried)
        run.planned += carried
        run.save_plan()

    def _note_stack(self, **facts: object) -> None:
        """One folder must not mix the results of two stacks."""
        record = self._run.record
        changed = mixture(all_facts(record), all_facts(replace(record, **facts)))  # type: ignore[arg-type]
        if changed and self._run.results:
            raise InfrastructureError(
                f"cannot resume on another stack ({changed}); start afresh, or use --failed-from"
            )
        vars(record).update(facts)

    def _apply_known_failures(self) -> None:
        """Now that the versions are known. A resumed run may have other entries than before."""
        run = self._run
        own = [entry for entry in run.record.known_failures if not entry.shipped]
        self._known = apply_known(run, own, self._shipped.result())
        if run.everything:
            run.save_results()

    def _completed(self, result: Result, rerun: str) -> Result:
        result.target = self._request.name
        result.rewrite_text(self._request.redact)
        if result.red:
            result.rerun = rerun
            result.message += f"\nrerun: {rerun}"
            self._known.apply(result)
        return result

    def _store(self, results: Generator[Result, None, None], resumed: bool = False) -> None:
        run = self._run
        with closing(results):
            # Old infrastructure errors stay until a result shows that the stack is the same.
            if (first := next(results, None)) is None:
                return
            if resumed and any(result.infrastructure for result in run.results):
                run.results = [result for result in run.results if not result.infrastructure]
                run.save_results()
            with (run.folder / "results.jsonl").open("a", buffering=1) as file:
                for result in chain([first], results):
                    rerun = self._request.rerun(result.id, result.seed) if result.red else ""
                    file.write(as_lines([self._completed(result, rerun)]))
                    run.results.append(result)
                    self._terminal.advance(result)
                    if result.red and self._request.exit_first:
                        raise _FirstRed

    def _run_external(self, python: Interpreter, name: str) -> None:
        from bench.host.external.suite import run_suite

        run = self._run
        self._say(f"running the external suite {name}")
        results = run_suite(python, self._request, name, self._scratch, run.folder)
        rerun = shlex.join([*self._request.command, "--external", name])
        run.external = [result for result in run.external if result.provider != name]
        run.external += [self._completed(result, rerun) for result in results]
        run.save_results()

    def _retry(self, python: Interpreter, attempt: int) -> None:
        reds = {
            (result.id, result.seed): result
            for result in self._run.results
            if result.red and not (result.infrastructure or result.flaky)
            if result.attempts < attempt
        }
        if reds:
            self._say(f"attempt {attempt} at what was red")
            for again in self._results(python, list(reds), may_grow=False):
                first = reds[again.id, again.seed]
                first.attempts, first.flaky = attempt, again.status == "passed"
            self._run.save_results()
