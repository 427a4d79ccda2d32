"""What the terminal shows at the end of a run: causes, timings, refusals and the grid."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bench.host.reports.grid import grid_text
from bench.host.reports.pictures import picture_lines
from bench.host.reports.sharpness import bound_notes
from bench.host.reports.terminal import MOST_CAUSES_SHOWN, Terminal
from bench.host.reports.text import models_affected, printable, rate, shortened
from bench.host.store.target_run import TargetRun
from bench.host.verdict import outcome
from bench.host.verdict.causes import by_cause, headline
from bench.model.results import Kind, Result
from bench.model.words import counted

MOST_TIMINGS_SHOWN = 60


def print_summary(runs: Sequence[TargetRun], terminal: Terminal) -> None:
    causes = by_cause(result for run in runs for result in run.everything)
    causes = [group for group in causes if group[0].red]
    for first, *others in causes[:MOST_CAUSES_SHOWN]:
        more = f", and {len(others)} more like it" if others else ""
        terminal.print(f"\n{first.status.upper()} {first.target} {first.id}{more}", "bold red")
        flaky = "flaky: " if first.flaky else ""
        terminal.print(f"  {flaky}{headline(first)}")
        for line in picture_lines(first):
            terminal.print(f"    {line}")
        if models := models_affected([first, *others]):
            terminal.print(f"  affects: {models}")
        terminal.print(f"  rerun: {first.rerun}")
    if len(causes) > MOST_CAUSES_SHOWN:
        terminal.print(f"\nthe report has {counted(len(causes) - MOST_CAUSES_SHOWN, 'more cause')}")
    _print_timings([r for run in runs for r in run.results if "share" in r.speed], terminal)
    _print_refusals(runs, terminal)
    terminal.print("")
    _print_grid(runs, terminal)
    for text, loose in bound_notes(each for run in runs for each in run.record.sharpness):
        terminal.print(text, "yellow" if loose else "")
    for run in runs:
        if any(result.shared_device for result in run.results):
            terminal.say(run.target, "some ranks shared a device")
        if absent := _absent(run):
            terminal.say(run.target, f"not run here: {', '.join(absent)}")
        for note in (*run.record.plan_notes, *_unchecked(run), *outcome.notes(run)):
            terminal.print(f"{run.target}: {note}", "yellow")
        for problem in outcome.problems(run):
            terminal.print(f"{run.target}: INFRASTRUCTURE: {problem}", "bold red")


def _print_refusals(runs: Sequence[TargetRun], terminal: Terminal) -> None:
    rows = []
    for run in runs:
        by_provider = defaultdict(list)
        for result in run.results:
            if result.ran or outcome.is_refusal(result):
                by_provider[result.provider].append(result)
        for name, offered in sorted(by_provider.items()):
            if refused := [result for result in offered if not result.ran]:
                share = f"{len(refused):,} of {len(offered):,} ({len(refused) / len(offered):.0%})"
                reason = printable(shortened(outcome.usual_reason(refused), 70))
                rows.append((run.target, name, share, reason))
    if rows:
        terminal.print("")
        terminal.table([("target", "provider", "refused", "most often"), *rows])


def _print_timings(timed: Sequence[Result], terminal: Terminal) -> None:
    if not timed:
        return
    rows = [
        (r.target, r.id, f"{r.speed['us']:,g}", rate(r), f"{r.speed['share']:.0%}")
        for r in timed[:MOST_TIMINGS_SHOWN]
    ]
    terminal.print("")
    terminal.table([("target", "case", "us", "rate, of the ceiling", "share"), *rows])
    if len(timed) > len(rows):
        terminal.print(f"results.jsonl has {counted(len(timed) - len(rows), 'more timing')}")


def _print_grid(runs: Sequence[TargetRun], terminal: Terminal) -> None:
    rows = grid_text(runs)
    terminal.table(rows, ["green" if row[-1] == "green" else "red" for row in rows[1:]])


def _absent(run: TargetRun) -> list[str]:
    """What was left out: a whole library, or an op of one that is otherwise there."""
    planned = {(op, name.partition(".")[0]) for op, name, *_ in (i.split("/") for i in run.planned)}
    present = {family for _, family in planned}
    left_out = {(each.op, each.provider.partition(".")[0]) for each in run.record.left_out}
    return sorted(
        {
            f"{op}/{name}" if name in present else name
            for op, name in left_out - planned
            if op or name not in present
        }
    )


def _unchecked(run: TargetRun) -> Iterator[str]:
    ran, refused = set(), set()
    for result in run.results:
        subject = (result.provider.partition(".")[0], result.op, result.dtype)
        if result.ran:
            ran.add(subject)
        elif outcome.is_refusal(result):
            refused.add(subject)
    dtypes = defaultdict(list)
    for name, op, dtype in sorted(refused - ran):
        dtypes[name, op].append(dtype)
    for (name, op), names in dtypes.items():
        yield f"{name} refused every case of {op} in {', '.join(names)}: not passed"
    if count := sum(result.kind == Kind.UNJUDGED for result in run.results):
        yield f"{counted(count, 'case')} judged nothing, since no element had a finite bound"
