"""What a target's run adds up to. Green needs evidence for all that was asked."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bench.host.store.record import RunRecord, RunState
from bench.host.store.target_run import MOST_DAMAGE_NAMED, TargetRun
from bench.host.verdict.known_failures import known_failures
from bench.model.cases import SERVING_ORDER
from bench.model.errors import Exit
from bench.model.results import Kind, Result
from bench.registry import is_variant

SERVING_DTYPE = SERVING_ORDER[0]
"""Kernels often leave out float32 or float16. One that refuses this dtype serves no model."""


def exit_code(run: TargetRun) -> Exit:
    if run.record.state == RunState.REFUSED:
        return Exit.USAGE
    results = run.everything
    red = any(result.red for result in results)
    # The user asked for that gap. Should its red result be excused later, it counts again.
    as_asked = red and run.record.state == RunState.STOPPED and not run.record.doubts
    if (problems(run) and not as_asked) or any(result.infrastructure for result in results):
        return Exit.INFRASTRUCTURE
    return Exit.RED if red else Exit.GREEN


def verdicts(run: TargetRun) -> list[str]:
    """The exit code is one number, but trouble with a machine must not hide wrong answers."""
    code = exit_code(run)
    red = code != Exit.RED and any(result.red and result.ran for result in run.everything)
    return [each.name.lower() for each in ([Exit.RED, code] if red else [code])]


def problems(run: TargetRun) -> list[str]:
    """Why this run cannot be green, whatever its results say."""
    if run.final_problems is not None:
        return run.final_problems
    return run.gaps() or [*shortfalls(run), *_lost_coverage(run)]


def notes(run: TargetRun) -> list[str]:
    """What needs tending, but does not decide the exit code."""
    whole = run.finished and not (run.record.shard or run.record.listed_cases)
    damage = [] if run.gaps() else list(map(str, run.damaged[:MOST_DAMAGE_NAMED]))
    return damage + known_failures(run).review(run.everything, whole)


def shortfalls(run: TargetRun) -> Iterator[str]:
    """Of a run in which every case reported: what was asked for, and not done."""
    record, results = run.record, run.results
    if run.external and not run.planned:
        return
    if len(results) != len(run.planned) * len(run.seeds):
        yield "there are more results than planned cases"
    anything_ran = any(result.ran for result in results)
    if anything_ran and not (record.canary and record.canary.caught):
        cause = f": {record.canary.message or 'it passed'}" if record.canary else ": it never ran"
        yield f"the must-fail canary was not caught{cause}"
    required = record.required
    if record.shard:  # What the whole plan holds is judged once the shards are merged.
        planned = record.shard.providers
        required = [name for name in required if not any(is_variant(p, name) for p in planned)]
    unmet = [problem for name in required for problem in _unmet(name, results, record)]
    yield from unmet
    if not anything_ran and not unmet:
        yield f"no case ran: {usual_reason(results)}"
    elif anything_ran and not record.shard:
        yield from _unserved(results, record)
        if not unmet and not _served(results, record):
            yield f"no output was judged: {_why_not(results)}"


def is_evidence(result: Result) -> bool:
    """Whether the result says something about the code's answers."""
    if result.judged is None:
        return result.red or result.status == "passed" or result.kind == Kind.WRONG_VALUE
    return result.red or (result.ran and result.judged > 0)


def _picked(record: RunRecord) -> bool:
    """Who picks out an empty input or a known crash asks for nothing more than that it runs."""
    return bool(record.listed_cases or record.selection.keyword)


def _served(results: Sequence[Result], record: RunRecord) -> bool:
    return any(map(is_evidence, results)) or bool(
        _picked(record) and results and all(r.ran for r in results)
    )


def is_refusal(result: Result) -> bool:
    """A skip under opcheck says only that there was no custom op to check."""
    return result.kind == Kind.UNSUPPORTED and result.mode != "opcheck"


def _unmet(name: str, results: Sequence[Result], record: RunRecord) -> Iterator[str]:
    own = [result for result in results if is_variant(result.provider, name)]
    left_out = [each for each in record.left_out if is_variant(each.provider, name)]
    if not any(result.ran for result in own):
        reasons = (each.reason for each in sorted(left_out, key=lambda each: each.foreign))
        reason = usual_reason(own) if own else next(reasons, "it has no case in this run")
        yield f"the required provider {name} ran no case: {reason}"
        return
    planned = {result.op for result in own}
    missing = {e.op: e.reason for e in left_out if not e.foreign and e.op not in planned}
    for op, reason in missing.items():
        yield f"the required provider {name} ran no case of {op}: {reason}"
    offered = defaultdict(list)
    for result in own:
        # What the hardware cannot do is not held against a provider.
        if result.ran or is_refusal(result) or result.kind == Kind.UNJUDGED:
            offered[result.op].append(result)
    for op, cases in offered.items():
        serving = [result for result in cases if result.dtype == SERVING_DTYPE]
        if not _served(cases, record):
            yield f"the required provider {name} {_lacks(cases, op)}"
        elif serving and not _served(serving, record):
            yield f"the required provider {name} {_lacks(serving, f'{op} in {SERVING_DTYPE}')}"
        elif not _picked(record) and (outputs := _never_judged(cases)):
            yield f"the required provider {name} never had {' or '.join(outputs)} of {op} judged"


def _never_judged(results: Sequence[Result]) -> list[str]:
    """The outputs that had no finite bound in any case that is evidence."""
    each = [set(result.unjudged) for result in results if is_evidence(result)]
    return sorted(set.intersection(*each))


def _lacks(results: Sequence[Result], subject: str) -> str:
    if all(map(is_refusal, results)):
        return f"refused every case of {subject}: {usual_reason(results)}"
    return f"had no output of {subject} judged: {_why_not(results)}"


def _unserved(results: Sequence[Result], record: RunRecord) -> Iterator[str]:
    named = record.selection
    for axis, words in (
        ("op", named.ops),
        ("dtype", named.dtypes),
        ("mode", named.modes),
        ("world_size", named.world_sizes),
    ):
        for word in words:
            cases = [result for result in results if getattr(result, axis) == word]
            if not _served(cases, record):
                yield f"nothing served --{axis.replace('_', '-')} {word}: {_why_not(cases)}"


def _why_not(results: Sequence[Result]) -> str:
    if not results:
        return "no selected provider has such a case"
    if unserved := [result for result in results if result.status != "passed"]:
        # A mode that the platform lacks would hide what kept the plain call from running.
        return usual_reason([result for result in unserved if result.mode == "eager"] or unserved)
    return "every output was empty"


def usual_reason(results: Iterable[Result]) -> str:
    reasons = Counter(result.message.partition("\n")[0] for result in results)
    return reasons.most_common(1)[0][0] if reasons else "none was planned"


def _lost_coverage(run: TargetRun) -> Iterator[str]:
    if run.lost and not run.record.loss_accepted:
        subjects = Counter(f"{result.op}/{result.provider}" for result in run.lost)
        most = ", ".join(f"{count} of {subject}" for subject, count in subjects.most_common(3))
        yield (
            f"coverage was lost: {len(run.lost)} of the cases that earlier runs checked went "
            f"unchecked ({most}); if that is meant, run `bench accept {run.folder}`"
        )
