"""A trial whose arguments take gigabytes: a model's, 2^31 elements, or a view that spans 2^31."""

from contextlib import nullcontext

import torch

from bench.inputs.payloads import fills_memory, is_past_int32, spliced_bytes
from bench.model.cases import Case
from bench.model.results import Kind
from bench.ops import OPS
from bench.registry import Provider
from bench.runner.messages import Phase
from bench.runner.outcomes import Outcome
from bench.runner.rank.context import Rank
from bench.runner.rank.trial import Trial

LARGE_BYTES = 1 << 28


def _has_far_view(case: Case) -> bool:
    return "far" in case.sample.layouts.values()


def is_large(case: Case) -> bool:
    return _has_far_view(case) or fills_memory(case) or spliced_bytes(case) > LARGE_BYTES


class LargeTrial(Trial):
    """Too little memory is a skip here, and the memory is given back afterwards."""

    def __init__(self, rank: Rank, case: Case, provider: Provider, seed: int) -> None:
        super().__init__(rank, case, provider, seed)
        self._past_int32 = is_past_int32(OPS[case.op], case.sample)
        if self._past_int32:  # There is no room for a copy, and one deadline covers all of it.
            self.caller.copies_results = self.caller.has_first_call_deadline = False

    def run(self) -> Outcome:
        with self._rank.phase(Phase.LARGE_INPUT) if self._past_int32 else nullcontext():
            try:
                return super().run()
            except torch.OutOfMemoryError:
                return self._short_of_memory()

    def release(self) -> None:
        self.caller.arguments.release()
        self.caller.records.clear()
        self._platform.release_memory()

    def _outcome(self) -> Outcome:
        try:
            payloads = self.caller.draw_payloads()
        except RuntimeError as error:
            if _has_far_view(self._case) and "memory" in str(error):
                return self._short_of_memory()
            raise
        return self._call_and_judge(payloads)

    def _after_exception(self, error: Exception) -> Outcome:
        if isinstance(error, torch.OutOfMemoryError) and not _has_far_view(self._case):
            return self._short_of_memory()
        return super()._after_exception(error)

    def _short_of_memory(self) -> Outcome:
        need = f"{spliced_bytes(self._case) / 2**30:.1f} GiB of arguments"
        need = "more than 2^31 elements" if self._past_int32 else need
        need = "a view that spans 2^31 elements" if _has_far_view(self._case) else need
        reason = f"not enough free device memory for {need}"
        return Outcome("skipped", Kind.PLATFORM, reason, healthy=False)
