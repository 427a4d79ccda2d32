"""A plug-in with one op for each thing that a declaration can say, each with a fault."""

from typing import ClassVar

import torch

from bench import (
    FLOAT32,
    ROWS,
    Dim,
    Exact,
    Expected,
    Flag,
    Input,
    Integer,
    Offsets,
    OneOf,
    Op,
    Output,
    Sample,
    State,
    Tuple,
    Weight,
    Word,
    provider,
)

WIDTH = Dim("width", most=1024)


def both(op, function, faulty):
    provider(op, "right", modes="eager")(function)
    provider(op, "wrong", modes="eager")(faulty)


def float32_slack(problem, magnitude, roundings):
    return roundings * problem.rounding(2 * magnitude, FLOAT32)


class Masked(Op):
    """Words, tuples and flags; a boolean tensor; a 0-d tensor."""

    name = "masked"
    dims = (ROWS, WIDTH)
    params: ClassVar = {
        "keep": Word(("set", "clear")),
        "clip": Tuple(Integer(-9, 9), 2),
        "negate": Flag(default=False),
    }
    tensors: ClassVar = {
        "x": Input("rows width"),
        "mask": Input("rows width", encoding="bool"),
        "fill": Weight(""),
    }

    def upstream(self):
        return [Sample((8, 64), {"keep": "set", "clip": (-2, 3)})]

    def expect(self, problem):
        x, mask, fill = map(problem.own, self.tensors)
        value = masked(x, mask, fill, *problem.params.values())
        return (problem.rounded(value, problem.flushed(value)),)


def masked(x, mask, fill, keep, clip, negate):
    assert isinstance(negate, bool)
    kept = torch.where(mask if keep == "set" else ~mask, x.clamp(*clip), fill)
    return -kept if negate else kept


both("masked", masked, lambda x, mask, fill, keep, *rest: masked(x, mask, fill, "set", *rest))


class Nibbles(Op):
    """A packed input and a packed output."""

    name = "nibbles"
    dims = (ROWS, Dim("width", multiple_of=2, most=1024))
    tensors: ClassVar = {"codes": Input("rows width", encoding="float4_e2m1")}
    outputs: ClassVar = {"negated": Output("rows width", encoding="float4_e2m1")}

    def upstream(self):
        return [Sample((8, 64))]

    def expect(self, problem):
        return (problem.copied(-problem.own("codes")),)


both("nibbles", lambda codes: codes ^ 0x88, lambda codes: codes ^ 0x08)


class Largest(Op):
    """One value for each row, and a check that depends on the index that was chosen."""

    name = "largest"
    dims = (ROWS, WIDTH)
    tensors: ClassVar = {"score": Input("rows width", encoding="uint8"), "x": Input("rows width")}
    outputs: ClassVar = {
        "index": Output("rows one", encoding="int64"),
        "value": Output("rows", depends_on="index"),
    }

    def upstream(self):
        return [Sample((8, 600))]

    def expect(self, problem):
        score, x = map(problem.own, self.tensors)
        best = score.argmax(-1, keepdim=True)
        ties = (score == score.amax(-1, keepdim=True)).unsqueeze(-2)
        chosen = x.gather(-1, problem.actual("index")).squeeze(-1)
        return OneOf(best, 0, "int64", choices=ties), problem.copied(chosen)


def last_largest(score, x, shift=0):
    index = score.shape[-1] - 1 - score.flip(-1).argmax(-1, keepdim=True)
    return index + shift, x.gather(-1, index).squeeze(-1)


def value_of_another_tie(score, x):
    return score.argmax(-1, keepdim=True), last_largest(score, x)[1]


both("largest", last_largest, value_of_another_tie)
provider("largest", "wrong.range", modes="eager")(lambda score, x: last_largest(score, x, 9999))


class RowPeak(Op):
    """An output without a last axis, which is tiled all the same."""

    name = "row_peak"
    dims = (ROWS, WIDTH)
    outputs: ClassVar = {"peak": Output("rows")}

    def upstream(self):
        return [Sample((8, 64))]

    def expect(self, problem):
        peak = problem.own("x").amax(-1)
        return (problem.rounded(peak, problem.flushed(peak)),)


def peak_of_65535_rows(x):
    peak = x.amax(-1)
    peak.view(-1)[65535:] = 0
    return peak


both("row_peak", lambda x: x.amax(-1).contiguous(), lambda x: peak_of_65535_rows(x.contiguous()))


class Firsts(Op):
    """A ragged batch."""

    name = "firsts"
    dims = (Dim("tokens"), Dim("sequences"), WIDTH)
    tensors: ClassVar = {
        "x": Input("tokens width"),
        "starts": Offsets("sequences+1", total="tokens"),
    }

    def upstream(self):
        return [Sample((40, 5, 64))]

    def expect(self, problem):
        return (problem.copied(firsts(*map(problem.own, self.tensors))),)


def first_or_next(x, starts):
    return x[starts[:-1].long().clamp_max(len(x) - 1)]


def firsts(x, starts):
    return first_or_next(x, starts).masked_fill((starts.diff() == 0)[:, None], 0)


both("firsts", firsts, first_or_next)


class Decay(Op):
    """State that is carried from call to call."""

    name = "decay"
    dims = (ROWS, WIDTH)
    tensors: ClassVar = {"x": Input("rows width"), "state": State("rows width", encoding="float32")}
    outputs = ("before",)

    def upstream(self):
        return [Sample((8, 64))]

    def expect(self, problem):
        x, state = map(problem.own, self.tensors)
        slack = float32_slack(problem, x.abs() + state.abs(), 2) + problem.flushed(x)
        return Exact(state, 0, "float32"), Expected(state / 2 + x, slack, "float32")


def decay(x, state):
    before = state.clone()
    state.mul_(0.5).add_(x)
    return before


last_state = {}


def decay_unless_continued(x, state):
    """Right on any fresh state, so only a state that is really carried shows the fault."""
    continued = state.numel() and torch.equal(last_state.get(state.shape, state + 1), state)
    before = decay(x * 2 if continued else x, state)
    last_state[state.shape] = state.clone()
    return before


both("decay", decay, decay_unless_continued)


class RunningSum(Op):
    """It declares nothing, and mixes its rows."""

    name = "running_sum"
    max_width = 256

    def upstream(self):
        return [Sample((8, 64), {"direction": "down"})]

    def expect(self, problem):
        x = problem.own("x")
        axis = max(x.ndim - 2, 0)
        slack = float32_slack(problem, x.abs().cumsum(axis), x.shape[axis])
        return (problem.rounded(x.cumsum(axis), slack),)


def running_sum(x, direction):
    assert direction == "down"
    return x.float().cumsum(max(x.ndim - 2, 0)).to(x.dtype)


both("running_sum", running_sum, lambda x, direction: x.clone())


class Negated(Op):
    """It declares nothing, and keeps its rows apart."""

    name = "negated"
    max_width = 256

    def upstream(self):
        return [Sample((8, 64))]

    def expect(self, problem):
        return (problem.copied(-problem.own("x")),)


both("negated", torch.neg, lambda x: x.clone() if len(x) > 65535 else -x)
