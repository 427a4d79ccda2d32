"""Call sequences. Results are judged after the last call, so every rank makes every call."""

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
    rushed: bool = False
    """Nothing waits for the call, and its inputs are overwritten as soon as it returns."""
    slow_rank: int | None = None


def _burst(calls: int, ranks: int, sizes: tuple[int, ...] = (0,)) -> list[Step]:
    return [
        Step(
            payload=call % PAYLOADS_PER_BURST,
            extra_rows=sizes[call % PAYLOADS_PER_BURST % len(sizes)],
            rushed=call > 0,
            slow_rank=call // 4 % ranks if call % 4 == 0 and ranks > 1 else None,
        )
        for call in range(calls)
    ]


_MODE_DEFAULTS = {
    "compile": "again",
    "compile-dynamic": "sizes",
    "reduce-overhead": "replays",
    "graph": "replays",
}


def steps(case: Case) -> list[Step]:
    """The calls of a case. Outside eager mode, each size is first called eagerly."""
    ranks = case.group_size
    match case.sample.sequence or _MODE_DEFAULTS.get(case.mode, "once"):
        case "once" | "timed":
            calls = [Step()]
        case "twice":
            calls = [Step(0), Step(1)]
        case "again":
            calls = [Step(0), Step(1), Step(0)]
        case "replays":
            calls = [Step(payload) for payload in (0, 1, 2, 1, 0)]
        case "tour":
            calls = [Step(), *(Step(values=pattern) for pattern in TOUR)]
        case "sizes":
            calls = [Step(n, rows * ranks) for n, rows in enumerate((5, 1, 11, 2, 0, 5))]
        case "interleaved":
            calls = [Step(n % 7, (0, 3, 1)[n % 3] * ranks, eager=n % 4 == 3) for n in range(24)]
        case "burst":
            calls = _burst(300, ranks)
        case "churn":
            calls = _burst(80, ranks, sizes=(0, 7 * ranks, ranks))
        case "marathon":
            calls = _burst(1100, ranks)
        case other:
            raise ValueError(f"unknown sequence {other!r}")
    calls = calls[: case.sample.calls or None]
    if case.mode == "eager":
        return calls
    first_of_each_size = {step.extra_rows: step for step in reversed(calls)}.values()
    return [Step(s.payload, s.extra_rows, eager=True) for s in first_of_each_size] + calls
