from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bench.errors import BenchError, Exit, UsageError
from bench.host.execute import Execution, check_unused
from bench.host.request import Request
from bench.host.runs import TargetRun, new_run_folder
from bench.host.terminal import Terminal, print_error


def run(requests: Sequence[Request], out: Path | None) -> Exit:
    try:
        folder = out or new_run_folder(Path("runs"))
    except OSError as error:
        raise UsageError(f"cannot write under ./runs: {error.strerror}; use --out") from error
    for request in requests:
        check_unused(folder, request)
    terminal, code = Terminal(), Exit.GREEN
    runs: list[TargetRun] = []
    try:
        for request in requests:
            execution = Execution(request, folder, terminal)
            try:
                execution.execute()
            except BenchError as error:
                print_error(f"{request.name}: {error}")
                code = max(code, error.exit_code)
            finally:
                if execution.run.environment["state"] != "running":
                    runs.append(execution.run)
                    code = max(code, _write_junit(execution.run))
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    if not runs:
        with suppress(OSError):
            folder.rmdir() if out is None else None
        return code
    terminal.summary(runs)
    terminal.print(f"results: {folder}")
    from bench.host.reports.page import write_page

    write_page(folder, runs)
    return max(code, *(run.exit_code() for run in runs))


def _write_junit(run: TargetRun) -> Exit:
    from bench.host.reports.junit import write_junit

    try:
        write_junit(run)
    except OSError as error:
        print_error(
            f"{run.target}: cannot write JUnit ({error.strerror}); run `bench report` later"
        )
        return Exit.INFRASTRUCTURE
    return Exit.GREEN
