"""What the scans share: a matrix for each head, which decays and gains an outer product."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from bench.lazy import torch
from bench.model.cases import Sample, Shape
from bench.numerics.bits import powers_of_two
from bench.numerics.formats import FLOAT32, Format, unbounded_above
from bench.ops.checks import Expected
from bench.ops.contract import round_up
from bench.ops.parameters import Integer, Word
from bench.ops.problem import Problem
from bench.ops.ssm.batches import (
    BATCH_PARAMS,
    BATCH_TENSORS,
    DRAFTS,
    TOKENS,
    Batch,
    Stateful,
    batch_params,
)
from bench.ops.ssm.recurrence import CHUNK
from bench.ops.tensors import Dim, Index, Output, Sizes, State
from bench.served import Step

LONGEST_CHUNK = 256
"""Of the tokens over which a kernel sums the logarithms of the decays."""
MOST_HEAD = 256

SCAN_PARAMS = {
    "group": Integer(1, 256, default=1, passed=False),
    "depth": Integer(1, 256, passed=False),
    "cache": Word(("float32", "dtype"), default="float32", passed=False),
    **BATCH_PARAMS,
    "drafts": DRAFTS,
}
STATE_TENSORS = {
    "states": State(
        "pool heads head depth",
        encoding=lambda sizes: "float32" if sizes["cache"] == "float32" else None,
        span="depth",
        indexed=True,
    ),
    **BATCH_TENSORS,
    "draft_slots": Index("sequences drafts", encoding="int32", distinct=True, when="drafts"),
}


class Scan(Stateful):
    """`group` heads share the vectors of length `depth` by which their states are addressed."""

    dims = (TOKENS, Dim("heads", most=512), Dim("head", most=MOST_HEAD))
    outputs: ClassVar = {"output": Output("tokens heads head")}
    intermediates = ("operands",)
    max_width = MOST_HEAD

    @abstractmethod
    def own_params(self, depth: int) -> dict[str, Any]:
        """Those that only this scan has."""

    def sample(self, shape: Shape, depth: int, values: str = "normal", **params: Any) -> Sample:
        return Sample(shape, {**self.own_params(depth), "depth": depth, **params}, values)

    def upstream(self) -> list[Sample]:
        return [
            self.sample((5, 8, 64), 128, group=2, phase="decode"),
            self.sample((300, 4, 64), 128, group=2, batch=3),
            self.sample((300, 4, 64), 128, "exact", group=2, batch=3),
            self.sample((11, 4, 64), 128, group=2, phase="decode", drafts=3),
        ]

    def rotation(self, extent: Shape) -> list[Sample]:
        *rows, width = extent
        tokens, head = max(math.prod(rows), 1), width if width <= MOST_HEAD else 64
        few = tokens if tokens <= 130 else tokens % 67 + 1  # Each has a state of its own.
        return [
            self.sample((tokens, 4, head), 16, group=2, batch=3),
            self.sample((few, 4, head), 6, group=2, phase="decode"),
            self.sample((tokens, 3, head), 24, group=3, cache="dtype", batch=6, padding=True),
            self.sample((few, 2, head), 4, cache="dtype", phase="decode", padding=True),
            self.sample((few, 2, head), 4, phase="decode", drafts=3),
        ]

    def corners(self) -> list[Sample]:
        around_chunks = [size + step for size in (64, 128, 256, 512) for step in (-1, 0, 1)]
        decode = {"phase": "decode", "cache": "dtype"}
        return [
            *(self.sample((tokens, 2, 16), 16, "exact") for tokens in around_chunks),
            *(self.sample((2100, 4, 16), 32, v, batch=11) for v in ("exact", "positive")),
            *(self.sample((70, 2, 16), depth, batch=2) for depth in (1, 33, 64, 128, 192, 256)),
            *(self.sample((3, 2, 16), depth, **decode) for depth in (1, 33, 64, 128, 192, 256)),
            *(self.sample((37, 4, 16), 16, group=4, drafts=n, **decode) for n in (1, 2, 5, 8)),
            self.sample((3100, 2, 8), 8, "exact", batch=1024),
            self.sample((1030, 64, 4), 4, group=64, **decode),
            replace(self.sample((5, 2, 16), 16, **decode), layouts={"states": "far"}),
            replace(self.sample((5, 2, 16), 16, drafts=2, **decode), layouts={"states": "far"}),
        ]

    def engine_calls(
        self, step: Step, heads: Shape, depth: int, group: int, views: dict[str, str]
    ) -> dict[str, Sample]:
        """Engines keep states in either format, and only whole numbers pin a long scan down."""
        ways = {"scan": ("normal", "float32"), "scan.narrow": ("normal", "dtype")}
        if step.phase == "prefill":
            ways["scan.exact"] = ("exact", "float32")
        shape, params = (step.tokens, *heads), {"group": group, **batch_params(step)}
        return {
            name: replace(self.sample(shape, depth, values, cache=cache, **params), layouts=views)
            for name, (values, cache) in ways.items()
        }

    def sizes(self, sample: Sample) -> Sizes:
        sizes = super().sizes(sample)
        return {**sizes, "groups": -(-sizes["heads"] // sizes["group"])}

    def fit(self, sample: Sample, ranks: int) -> Sample:
        sample = super().fit(sample, ranks)
        return sample.resized(1, round_up(sample.shape[1], sample.params.get("group", 1)))

    def flops(self, sample: Sample, ranks: int) -> int:
        sizes = self.sizes(sample)
        return 4 * math.prod(sample.shape) * sizes["depth"] if sizes["phase"] == "prefill" else 0

    def oracle_elements(self, sample: Sample) -> int:
        sizes = self.sizes(sample)
        tokens, head, depth = sizes["tokens"], sizes["head"], sizes["depth"]
        if sizes["phase"] == "decode":
            return int(tokens * sizes["heads"] * head * max(depth, sizes["drafts"]))
        padded = max(tokens, sizes["sequences"] * min(tokens, CHUNK))
        widest = max(head, depth, CHUNK)
        return int(sizes["heads"] * max(sizes["sequences"] * head * depth, padded * widest))


def rates(heads: int) -> torch.Tensor:
    """Some heads forget within a token, and others remember over several chunks."""
    return powers_of_two(-(3 + 5 * torch.arange(heads)).remainder(9)).float()


def for_each_head(problem: Problem, name: str, batch: Batch) -> torch.Tensor:
    """Of a tensor with one vector for each group, the tokens' vectors for this slice's heads."""
    heads = problem.start("heads") + torch.arange(problem.shape[1])
    return problem.own(name)[batch.source[:, None], heads // problem.params["group"]]


@dataclass(frozen=True)
class Precision:
    """What a kernel's arithmetic may cost. Tensors have one entry for each sequence and head."""

    drift: torch.Tensor
    """The error that each token adds to the logarithm of a decay."""
    relative: torch.Tensor
    """The error of a sum of products in float32, as a share of the sum of their sizes."""
    rounding: float
    """The relative error of one operand of a matmul."""
    underflow: float
    largest: float

    @classmethod
    def of(cls, problem: Problem, batch: Batch, log_decays: torch.Tensor) -> Precision:
        chunk, fastest = (
            batch.lengths.clamp_max(LONGEST_CHUNK)[:, None],
            batch.peak(log_decays.abs()),
        )
        # A decay may be the difference of two running sums over a chunk, each from a tree of adds.
        drift = FLOAT32.unit * (8 + (4 + chunk) * fastest)
        # Matrix units truncate when they add.
        relative = 16 * drift + 2 * FLOAT32.unit * (problem.params["depth"] + chunk + 16)
        # Such a sum may overflow, sooner if it is scaled by log2(e), and a difference is then NaN.
        relative = unbounded_above(relative, 2 * chunk * fastest, FLOAT32.max)
        number = problem.format
        underflow = number.tiny if problem.matmuls_flush() else FLOAT32.tiny
        if "operands" not in problem.departures.rounds:
            return cls(drift, relative, 0.0, underflow, FLOAT32.max)
        rounding = number.unit * (2 if problem.truncates() else 1)
        return cls(drift, relative, rounding, max(underflow, 2 * number.underflow), number.max)

    def floor(self, count: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
        """For `count` values that underflow and are then multiplied by at most `size`.

        It is infinite where a value of that size overflows.
        """
        return (self.underflow * count * size).masked_fill_(~(size < self.largest), math.inf)


def results(
    problem: Problem,
    batch: Batch,
    outputs: tuple[torch.Tensor, torch.Tensor],
    states: tuple[torch.Tensor, torch.Tensor],
) -> tuple[Expected, Expected]:
    """The checks, from each result's value and its slack before it is stored."""
    stored: Format = FLOAT32 if problem.params["cache"] == "float32" else problem.format
    return (
        batch.in_rows(problem.rounded(*outputs), problem.shape[0]),
        problem.written_at(
            "states", batch.writes, replace(problem, format=stored).rounded(*states)
        ),
    )
