"""Checks a provider from pytest, in its author's own repository. Each case is one item.

from bench.testing import check

test_mine = check("kernels/plugin.py", provider="mine")
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from bench.model.errors import BenchError, UsageError, unknown
from bench.model.job import Job
from bench.model.results import Result

if TYPE_CHECKING:
    from bench.host.request import Request
    from bench.host.store.run import TargetRun

_RUN = "run"
"""The last item. It fails if the run proves nothing, as when every case was refused."""


def check(
    plugin: str | Path,
    provider: str,
    target: str = "local",
    matrix: str | Path | None = None,
    **selection: Any,
) -> Callable[..., None] | None:
    """A test function. `selection` takes the fields of `Job`, such as suite, dtypes or modes.

    Relative paths start at the calling file, which may itself be the plug-in.
    """
    caller = sys._getframe(1).f_globals
    if caller["__name__"].startswith("bench_plugin_"):  # A rank is loading that file.
        return None
    from bench.host.commands.plan import planned_cases
    from bench.host.request import Overrides, resolve

    here = Path(caller["__file__"]).parent
    try:
        for name in selection.keys() - Job.__dataclass_fields__.keys():
            raise UsageError(unknown("option", name, Job.__dataclass_fields__))
        overrides = Overrides(matrix=here / matrix if matrix else None)
        chosen = {"plugins": [here / plugin], "providers": [provider], **selection}
        (request,) = resolve([target], overrides, **chosen)
        cases, _ = planned_cases(request)
    except BenchError as error:
        raise pytest.Collector.CollectError(str(error)) from None
    return _Items(request, cases).test_function()


class _Items:
    """The selected items run together, on warm ranks, when the first of them is called."""

    def __init__(self, request: "Request", cases: list[str]) -> None:
        self._request, self._cases = request, cases
        self._run: TargetRun | None = None
        self._results: dict[str, list[Result]] = {}

    def test_function(self) -> Callable[..., None]:
        @pytest.mark.parametrize("case", [*self._cases, _RUN])
        def test(
            case: str, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
        ) -> None:
            if self._run is None:
                items = [i for i in request.session.items if isinstance(i, pytest.Function)]
                wanted = [str(i.callspec.params["case"]) for i in items if i.function is test]
                self._run = self._execute(wanted, tmp_path_factory.mktemp("bench"))
            self._judge(self._run, case)

        return test

    def _execute(self, wanted: list[str], out: Path) -> "TargetRun":
        from bench.host.claims import claim, prepare
        from bench.host.execute import Execution
        from bench.host.terminal import Terminal

        request = self._request
        if wanted != [_RUN] and len(wanted) <= len(self._cases):
            request = replace(request, only=[case for case in wanted if case != _RUN])
        run = claim(request, out, prepare(request))
        with suppress(UsageError):  # It is among the run's problems.
            Execution(request, run, Terminal(progress_bar=False)).execute()
        for result in run.results:
            self._results.setdefault(result.id, []).append(result)
        return run

    def _judge(self, run: "TargetRun", case: str) -> None:
        results = self._results.get(case, [])
        for result in results:
            if result.red:
                pytest.fail(f"{result.kind}: {result.message}", pytrace=False)
        from bench.host.verdict import problems as problems_of

        checked = run.record.canary and run.record.canary.caught and not run.record.doubts
        unproven = len(results) < len(run.seeds) or (not checked and any(r.ran for r in results))
        if unproven and (problems := problems_of(run)):
            pytest.fail("\n".join(problems), pytrace=False)
        for result in results:
            if result.known:
                pytest.xfail(result.known)
        if results and not any(result.ran for result in results):
            pytest.skip(results[0].message)
