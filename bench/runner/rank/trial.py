"""One case on one rank: make every call, then judge every result."""

import traceback
from dataclasses import replace
from functools import partial
from typing import Any

from bench.inputs.oracle import Payload
from bench.model.cases import Case
from bench.model.departures import Departures
from bench.model.errors import ContractError, Unsupported
from bench.model.results import INFRASTRUCTURE_KINDS, Kind, Violation
from bench.ops import op_of
from bench.registry import Provider
from bench.runner.messages import Phase
from bench.runner.outcomes import Outcome, raised, refused, unusable, worst_of_each
from bench.runner.rank.caller import Caller
from bench.runner.rank.context import Rank
from bench.runner.rank.judging.explanations import advice, explaining_departures
from bench.runner.rank.judging.judge import Judge
from bench.runner.rank.judging.records import Record

MANY_CALLS = 32
"""With a state, each needs an oracle of its own, and that is not the kernel's time."""


class Trial:
    def __init__(self, rank: Rank, case: Case, provider: Provider, seed: int) -> None:
        self._rank, self._case, self._provider, self._platform = rank, case, provider, rank.platform
        self._declared = rank.departures(provider, case.dtype)
        self._departures = Departures(**self._declared)
        self.caller = Caller(rank, case, provider, self._departures, seed)
        self._own_judge = self._new_judge(self._departures)

    def foresee(self) -> None:
        """Do beforehand what needs no call. Some oracles must see an output first."""
        self.caller.bind_early()
        if not op_of(self._case).seen_by_oracle:
            self._own_judge.foresee(self.caller.draw_payloads()[0])

    def run(self) -> Outcome:
        outcome = self._outcome()
        outcome.calls, outcome.departures = len(self.caller.records), self._declared
        return outcome

    def release(self) -> None:
        """When no call will be repeated any more."""

    def _outcome(self) -> Outcome:
        # An error in drawing the inputs is the bench's own, and is not laid on the provider.
        return self._call_and_judge(self.caller.draw_payloads())

    def _call_and_judge(self, payloads: list[Payload]) -> Outcome:
        try:
            self.caller.call_all(payloads)
        except Unsupported as refusal:
            earlier = self._judge()
            return replace(earlier, refused=True) if earlier.red else refused(refusal)
        except ContractError as broken:
            self.caller.violations.append(Violation(broken.kind, str(broken)))
        except Exception as error:
            return self._after_exception(error)
        return self._judge()

    def _judge(self) -> Outcome:
        case, caller = self._case, self.caller
        if case.sample.tiled or case.sample.spliced or len(caller.records) > MANY_CALLS:
            self._platform.synchronize()
            self._rank.begin(Phase.JUDGING)
        self._rank.state.settle()
        outcome = self._own_judge.judge(caller.records)
        if outcome.violations:
            self._rank.begin(Phase.JUDGING)
        changes = self._explanations(outcome) if outcome.violations and self._rank.explains else []
        outcome.observed |= caller.observed | caller.witness.observed()
        # A library need not launch a kernel for an empty output.
        fallbacks = [] if caller.records and not outcome.elements else caller.witness.violations
        outcome.violations[:0] = worst_of_each(caller.violations + fallbacks)
        if outcome.violations:
            outcome.kind = outcome.violations[0].kind
            outcome.status = "error" if outcome.kind in INFRASTRUCTURE_KINDS else "failed"
            words = [violation.message for violation in outcome.violations]
            outcome.message = "; ".join([*words, advice(changes)] if changes else words)
        return outcome

    def _explanations(self, outcome: Outcome) -> list[dict[str, Any]]:
        judge, records = partial(self._new_judge, brief=True), self.caller.records
        return explaining_departures(self._case, self._departures, judge, records, outcome)

    def violations_of(self, records: list[Record]) -> list[Violation]:
        """For calls that were made after the trial had ended."""
        return self._new_judge(self._departures).judge(records).violations

    def _new_judge(self, departures: Departures, brief: bool = False) -> Judge:
        rank, platform = self.caller.arguments.group_rank, self._platform
        return Judge(self._case, rank, departures, platform.device, platform.accelerator, brief)

    def _after_exception(self, error: Exception) -> Outcome:
        api_moved = self._provider.libraries and _is_api_mismatch(error)
        failure = unusable(self._provider, error) if api_moved else raised(error, Kind.EXCEPTION)
        # A half-built graph may be left behind.
        graphs = self._case.mode in ("graph", "reduce-overhead")
        try:
            self._platform.clear_launch_error()
            self._platform.synchronize()
            self.caller.note_damage()
            earlier = self._judge()
            earlier.healthy = not (graphs or self._platform.compiles_every_call)
        except RuntimeError:  # The device is lost, and with it what the earlier calls returned.
            violations = worst_of_each(self.caller.violations)
            earlier = Outcome("error", violations=violations, healthy=False)
        before = f"\nbefore that: {earlier.message}" if earlier.message else ""
        return replace(
            earlier,
            status="error",
            kind=failure.kind,
            message=failure.message + before,
            detail=failure.detail,
            violations=[Violation(failure.kind, failure.message), *earlier.violations],
        )


def _is_api_mismatch(error: Exception) -> bool:
    """Whether the adapter itself, not code in the library, met a missing name or argument."""
    raised_in = traceback.extract_tb(error.__traceback__)[-1].filename
    return (
        isinstance(error, ImportError | AttributeError | TypeError)
        and "/bench/providers/" in raised_in
    )
