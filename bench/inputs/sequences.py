"""Call sequences. Results are judged after the last call, so every rank makes every call."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.model.cases import Case

PAYLOADS_PER_BURST = 37
"""A prime, so that data left from 255 or 256 calls ago is not the right data."""
TOUR = (
    "scales",
    "zeros",
    "small",
    "large",
    "outlier",
    "ties",
    "negative",
    "nonfinite",
    "subnormal",
)


@dataclass(frozen=True)
class Step:
    payload: int = 0
    extra_rows: int = 0
    values: str = ""
    """A pattern other than the sample's."""
    eager: bool = False
    in_burst: bool = False
    """Nothing waits for the call, and its inputs are overwritten as soon as it returns."""
    slow_rank: int | None = None


def _burst(calls: int, ranks: int, sizes: tuple[int, ...] = (0,)) -> list[Step]:
    return [
        Step(
            payload=call % PAYLOADS_PER_BURST,
            extra_rows=sizes[call % PAYLOADS_PER_BURST % len(sizes)],
            in_burst=call > 0,
            slow_rank=call // 4 % ranks if call % 4 == 0 and ranks > 1 else None,
        )
        for call in range(calls)
    ]


SEQUENCES: dict[str, Callable[[int], list[Step]]] = {
    "once": lambda ranks: [Step()],
    "timed": lambda ranks: [Step()],
    "twice": lambda ranks: [Step(0), Step(1)],
    "again": lambda ranks: [Step(0), Step(1), Step(0)],
    "replays": lambda ranks: [Step(payload) for payload in (0, 1, 2, 1, 0)],
    "tour": lambda ranks: [Step(), *(Step(values=pattern) for pattern in TOUR)],
    "sizes": lambda ranks: [Step(n, rows * ranks) for n, rows in enumerate((5, 1, 11, 2, 0, 5))],
    "interleaved": lambda ranks: [
        Step(n % 7, (0, 3, 1)[n % 3] * ranks, eager=n % 4 == 3) for n in range(24)
    ],
    "burst": lambda ranks: _burst(300, ranks),
    "churn": lambda ranks: _burst(80, ranks, sizes=(0, 7 * ranks, ranks)),
    "marathon": lambda ranks: _burst(1100, ranks),
}
_MODE_DEFAULTS = {
    "compile": "again",
    "compile-dynamic": "sizes",
    "reduce-overhead": "replays",
    "graph": "replays",
}


def steps(case: Case) -> list[Step]:
    """The calls of a case. Outside eager mode, each size is first called eagerly."""
    calls = SEQUENCES[case.sample.sequence or _MODE_DEFAULTS.get(case.mode, "once")](
        case.group_size
    )
    calls = calls[: case.sample.calls or None]
    if case.mode == "eager":
        return calls
    first_of_each_size = {step.extra_rows: step for step in reversed(calls)}.values()
    return [Step(s.payload, s.extra_rows, eager=True) for s in first_of_each_size] + calls
