"""Judging in slices, in pools and on a device gives the verdict that the whole oracle gives."""

from dataclasses import replace
from typing import ClassVar

import pytest
import torch
from torch.overrides import _get_current_function_mode

from bench.inputs.oracle import Payload, expect
from bench.inputs.payloads import draw_payload, shapes_on_rank
from bench.inputs.placement import repeated_to
from bench.inputs.slices import Slice, usable_slicings
from bench.model.cases import Case, Sample
from bench.model.departures import Departures
from bench.model.errors import UsageError
from bench.model.results import Kind
from bench.ops import OPS, ROWS, Dim, Index, Input, Op, Output, Slicing, State, Weight
from bench.planning.validity import check_size
from bench.providers.pytorch.latent_attention import mla_decode
from bench.runner.rank.judging.judge import Judge
from bench.runner.rank.judging.records import Record

torch.set_num_threads(1)  # As in a rank. More would fight the other workers for the cores.

CPU = torch.device("cpu")
"""Given as the accelerator, it stands in for a GPU."""
LINEAR = Sample((150, 512, 2100), spliced=True)
POOL = Sample((3000, 9000, 256), spliced=True)


@pytest.fixture(autouse=True, scope="module")
def ops():
    class Linear(Op):
        name = "linear"
        dims = (ROWS, Dim("depth"), Dim("columns"))
        tensors: ClassVar = {
            "a": Input("rows depth"),
            "b": Weight("columns depth", encoding="int4"),
            "scales": Weight("blocks"),
        }
        outputs: ClassVar = {"output": Output("rows columns")}
        slicings = (Slicing("rows"), Slicing("columns", step=32, blocks="blocks"))

        def upstream(self):
            return [Sample((4, 8, 40))]

        def sizes(self, sample):
            return {**super().sizes(sample), "blocks": -(-sample.shape[-1] // 32)}

        def expect(self, problem):
            a, b, scales = map(problem.own, self.tensors)
            b = b * scales.repeat_interleave(32)[: len(b), None]
            return (problem.rounded(torch.mm(a, b.T), a.abs() @ b.abs().T * 2.0**-9),)

    class Accumulate(Op):
        name = "accumulate"
        dims = (Dim("tokens"), Dim("slots"), Dim("width"))
        tensors: ClassVar = {
            "x": Input("tokens width"),
            "where": Index("tokens", below="slots", distinct=True, padding=-1),
            "pool": State("slots width", indexed=True),
        }
        outputs = ()
        slicings = (Slicing("tokens"),)

        def upstream(self):
            return [Sample((4, 8, 16))]

        def expect(self, problem):
            real = problem.own("where") >= 0
            where = problem.own("where")[real]
            total = problem.take("pool", where) + problem.own("x")[real]
            return (problem.written_at("pool", where, problem.rounded(total, 0 * total)),)

    class Peak(Op):
        name = "peak"
        dims = (ROWS, Dim("width"))

        def upstream(self):
            return [Sample((4, 8))]

        def expect(self, problem):
            return (problem.copied(problem.own("x").amax(-1)),)

    yield
    del OPS["linear"], OPS["accumulate"], OPS["peak"]


def linear(a, b, scales):
    codes = torch.stack([b << 4, b], -1).view(torch.int8).flatten(-2) >> 4
    weight = codes.double() * scales.repeat_interleave(32)[: len(b), None]
    return (a.double() @ weight.T).to(a.dtype)


def accumulate(x, where, pool):
    return pool.index_add(0, where[where >= 0], x[where >= 0])


def judged(op, sample, function, accelerator=None):
    case = Case(op, "mine", "bfloat16", "eager", 1, sample)
    everyone, shapes = draw_payload(case, sample, "test", accelerator), shapes_on_rank(case, sample)
    own = {name: stacked[0] for name, stacked in everyone.items()}
    output = function(*(repeated_to(own[name], shapes[name]) for name in own))
    record = Record(Payload(sample, everyone, own), [output], [], [output.stride()], [CPU])
    return Judge(case, 0, Departures(), CPU, accelerator).judge([record])


def damaged(function, *index):
    def call(*arguments):
        output = function(*arguments)
        output[index] = output[index] * 2 + 64
        return output

    return call


def test_slices_cover_the_call_once_and_stay_within_their_cost():
    op = OPS["linear"]
    slices = Slice.over(op, LINEAR, usable_slicings(op, LINEAR)).divided(1 << 16)
    visits = torch.zeros(150, 2100)
    for part in slices:
        rows, columns = part.ranges.values()
        visits[rows.start : rows.stop, columns.start : columns.stop] += 1
        assert part.cost <= 1 << 16
        assert columns.start % 32 == 0
    assert (visits == 1).all()


@pytest.mark.parametrize("accelerator", [None, CPU])
@pytest.mark.parametrize("tiled", [False, True])
def test_one_wrong_element_is_found_and_placed(tiled, accelerator):
    sample = replace(LINEAR, tiled=tiled)
    right = judged("linear", sample, linear, accelerator)
    assert (right.violations, right.judged, right.elements) == ([], 150 * 2100, 150 * 2100)
    (wrong,) = judged("linear", sample, damaged(linear, 140, 2090), accelerator).violations
    assert wrong.kind == Kind.WRONG_VALUE
    assert "worst at index [140, 2090]" in wrong.message
    assert wrong.wrong_share == pytest.approx(1 / (150 * 2100))
    places = [(axis.name, axis.size, axis.runs) for axis in wrong.picture.axes]
    assert places == [("rows", 150, ((140, 140),)), ("columns", 2100, ((2090, 2090),))]


def test_the_message_speaks_of_all_slices():
    (wrong,) = judged("linear", LINEAR, damaged(linear, -1)).violations
    assert "only the last row" in wrong.message
    assert "of 315000 elements are off" in wrong.message


@pytest.mark.parametrize("sample", [POOL, Sample((30, 90, 16))])
@pytest.mark.parametrize("accelerator", [None, CPU])
def test_a_pool_is_judged_where_it_is_written_and_where_it_is_not(sample, accelerator):
    def writes_padding(x, where, pool):
        spare = next(slot for slot in range(len(pool)) if slot not in where)
        return accumulate(x, where, pool).index_fill_(0, torch.tensor([spare]), 3)

    def skips_last(x, where, pool):
        return accumulate(x[:-8], where[:-8], pool)

    assert not judged("accumulate", sample, accumulate, accelerator).violations
    (stray,) = judged("accumulate", sample, writes_padding, accelerator).violations
    assert "must not write" in stray.message
    (lost,) = judged("accumulate", sample, skips_last, accelerator).violations
    assert (lost.kind, "must not write" in lost.message) == (Kind.WRONG_VALUE, False)
    case = Case("accumulate", "mine", "bfloat16", "eager", 1, sample)
    slots = sorted(set(draw_payload(case, sample, "test")["where"][0, -8:].tolist()) - {-1})
    axis = lost.picture.axes[0]
    assert (axis.name, axis.size, axis.wrong) == ("slots", sample.shape[1], len(slots))
    assert (axis.runs[0][0], axis.runs[-1][1]) == (slots[0], slots[-1])
    assert stray.picture.axes[0].wrong == 1


def on_the_device(monkeypatch, change):
    """Makes `torch.mm` go through `change`, but not where the CPU confirms."""
    mm = torch.mm
    monkeypatch.setattr(
        torch, "mm", lambda a, b: change(mm(a, b)) if _get_current_function_mode() else mm(a, b)
    )


@pytest.mark.parametrize(
    ("lie", "kernel", "words"),
    [
        (lambda x: x * 2, lambda *a: linear(*a) * 2, "device finds the output right"),
        (lambda x: x * 1.25, linear, "device finds the output wrong"),
        (lambda x: x + (x.numel() > 50_000), linear, "device finds the output wrong"),
        (lambda x: x * torch.nan, linear, "no finite bound"),
    ],
)
def test_a_device_whose_fp64_lies_neither_vouches_nor_blames(monkeypatch, lie, kernel, words):
    on_the_device(monkeypatch, lie)
    (violation,) = judged("linear", LINEAR, kernel, CPU).violations
    assert violation.kind == Kind.ORACLE
    assert words in violation.message


def test_an_oracle_that_needs_the_cpu_gets_it(monkeypatch):
    def refuse(_):
        raise TypeError("can't convert a device's tensor to numpy")

    on_the_device(monkeypatch, refuse)
    right = judged("linear", LINEAR, linear, CPU)
    assert (right.violations, right.judged) == ([], right.elements)
    assert "on the CPU, since" in right.observed["oracle"]
    assert judged("linear", LINEAR, damaged(linear, 3, 5), CPU).violations


def test_an_output_whose_rows_are_not_where_they_are_assumed_is_judged_whole():
    sample = Sample((1500, 1024), spliced=True)
    assert not judged("peak", sample, lambda x: x.amax(-1), CPU).violations
    assert judged("peak", sample, damaged(lambda x: x.amax(-1), -1), CPU).violations


def test_declared_strides_are_checked_in_a_call_that_is_sliced():
    sample = Sample((1030, 2048), {"group_size": 128}, spliced=True)
    case = Case("group_quant", "mine", "bfloat16", "eager", 1, sample)
    everyone = draw_payload(case, sample, "test")
    groups = everyone["x"][0].float().unflatten(1, (16, 128))
    scales = groups.abs().amax(-1) / 448
    outputs = [(groups / scales[..., None]).flatten(1).to(torch.float8_e4m3fn), scales]
    payload = Payload(sample, everyone, {"x": everyone["x"][0]})
    for rows, kinds in ((1032, []), (1030, [Kind.WRONG_STRIDES])):
        record = Record(payload, outputs, [], [(2048, 1), (1, rows)], [CPU, CPU])
        judge = Judge(case, 0, Departures(scale_layout="tma-aligned"), CPU)
        assert [each.kind for each in judge.judge([record]).violations] == kinds


def test_a_call_that_no_slice_makes_small_is_refused():
    check_size(OPS["linear"], Sample((4096, 53248, 16384), spliced=True))
    with pytest.raises(UsageError, match="tiled or spliced"):
        check_size(OPS["linear"], Sample((4096, 53248, 16384)))
    with pytest.raises(UsageError, match="declares no slices"):
        check_size(OPS["linear"], Sample((1, 1 << 25, 64), spliced=True))


@pytest.mark.parametrize("name", sorted(OPS))
def test_a_slice_of_each_op_is_that_part_of_the_whole(name):
    ranks = 2 if OPS[name].distributed else 1
    for sample in (OPS[name].fit(OPS[name].normalised(s), ranks) for s in OPS[name].upstream()[:2]):
        op, case = OPS[name].for_sample(sample), Case(name, "", "bfloat16", "eager", ranks, sample)
        if op.seen_by_oracle:
            continue
        payload = Payload(sample, draw_payload(case, sample, "test"), {})
        wholes = expect(case, payload, ranks - 1, Departures())
        call = Slice.over(op, sample, usable_slicings(op, sample))
        for part in call.divided(call.cost // 3)[-2:]:
            checks = expect(case, payload, ranks - 1, Departures(), part=part)
            for output, whole, check in zip(op.results, wholes, checks, strict=True):
                value = whole.value
                for axis, start, stop in part.output_cuts(output):
                    value = value.narrow(axis, start, stop - start)
                value = value[check.key] if hasattr(check, "key") else value
                torch.testing.assert_close(check.value, value, rtol=1e-9, atol=1e-9, equal_nan=True)


def test_the_cpu_confirms_few_rows_even_where_half_of_them_cost_as_much_as_all(monkeypatch):
    op, rows_on_the_cpu = OPS["mla_decode"], []
    oracle = type(op).expect

    def counting(self, problem):
        if _get_current_function_mode() is None:
            rows_on_the_cpu.append(problem.shape[0])
        return oracle(self, problem)

    def kernel(*tensors):
        return mla_decode(*tensors[:4], op.scalars(sample, None)[0], indices=tensors[4])

    monkeypatch.setattr(type(op), "expect", counting)
    sample = Sample((128, 8000, 1), {"block": 64, "topk": 256}, spliced=True)
    sample = replace(sample, params=op.parameters(sample))
    assert not judged(op.name, sample, kernel, CPU).violations
    assert rows_on_the_cpu == [1]
