"""What the ledger says so far of one kernel on one side."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.mutation.ledger import CONTROL, Entry, Ledger, Status
from benchmarks.mutation.rules import Mutant
from benchmarks.mutation.variants import load_variant


@dataclass
class Standing:
    ledger: Ledger
    variants: Path
    kernel: str
    side: str
    checks: Sequence[str]
    """All that the side has for this kernel."""

    @cached_property
    def green(self) -> dict[str, Entry]:
        green = self.ledger.green(self.kernel, self.side)
        return {check: green[check] for check in self.checks if check in green}

    @cached_property
    def controls(self) -> Counter[str]:
        """How often each check has had the unchanged kernel."""
        return Counter(each.check for each in self.ledger.settled(self.kernel, self.side, CONTROL))

    def kill(self, mutant: Mutant) -> Entry | None:
        return self.ledger.kill(self.kernel, self.side, mutant.id, self.green)

    def killers(self, mutants: Iterable[Mutant]) -> Counter[str]:
        return Counter(kill.check for kill in map(self.kill, mutants) if kill)

    def passes(self, mutant: Mutant) -> int:
        """The checks that ran code which differs from the original's, and saw nothing."""
        entries = self.ledger.entries(self.kernel, self.side, mutant.id)
        return sum(e.verdict.status == Status.PASSED and e.check in self.green for e in entries)

    def pending(self, mutant: Mutant, among: Iterable[str]) -> list[str]:
        """The green checks that compile the mutant's block, and have yet to see the mutant."""
        if self.kill(mutant) or self.ledger.is_uncompilable(self.kernel, mutant.id):
            return []
        done = {each.check for each in self.ledger.settled(self.kernel, self.side, mutant.id)}
        untried = (check for check in among if check in self.green and check not in done)
        if mutant.rule == "narrow-type" and not self.reaches(mutant):
            return list(untried)  # A cast that changes nothing leaves no trace of its block.
        return [check for check in untried if self._compiles(check, mutant.block)]

    def reaches(self, mutant: Mutant) -> bool:
        return any(self._compiles(check, mutant.block) for check in self.green)

    def _compiles(self, check: str, block: range) -> bool:
        variants = (load_variant(self.variants, name) for name in self.green[check].variants)
        return any(not variant.lines.isdisjoint(block) for variant in variants)

    def is_finished(self, mutant: Mutant) -> bool:
        controlled = bool(self.green) and all(map(self.controls.__contains__, self.checks))
        return bool(self.kill(mutant)) or (controlled and not self.pending(mutant, self.checks))
