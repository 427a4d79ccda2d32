"""`bench plan`."""

from collections.abc import Sequence

from bench.host.backends import backend_of
from bench.host.cli.options import JobOptions, PlanOptions, TargetOptions
from bench.host.reports.terminal import Terminal
from bench.host.schedule.invocation import Invocation
from bench.host.schedule.preparation import prepare
from bench.host.schedule.preview import planned_cases
from bench.model.errors import Exit
from bench.model.words import counted


def plan(
    targets: Sequence[str], job: JobOptions, where: TargetOptions, options: PlanOptions
) -> Exit:
    invocation = Invocation(
        targets, options.overrides(where), job.given(), options.external or [], options.failed_from
    )
    show = Terminal().print
    for request in invocation.requests():
        prepare(request)
        cases, left_out = planned_cases(request)
        cases = request.job.share(cases)
        show(f"# {request.name}: {counted(len(cases), 'case')}")
        for reason in dict.fromkeys(each.reason for each in left_out):
            names = ", ".join(dict.fromkeys(e.provider for e in left_out if e.reason == reason))
            show(f"# left out ({reason}): {names}")
        show("\n".join(cases))
        for name in request.external:
            show(f"# external suite: {name}")
        if (containers := backend_of(request).containers) and request.only is None:
            show(containers.command_line(request))
    return Exit.GREEN
