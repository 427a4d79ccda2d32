"""The checker itself: any permitted arithmetic is inside the bound, and little else is."""

import math
from fractions import Fraction

import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.inputs.oracle import Payload, expect
from bench.inputs.payloads import draw_payload
from bench.inputs.values import PATTERNS
from bench.model.cases import DTYPES, Case, Sample
from bench.model.departures import Departures
from bench.numerics.formats import FORMATS

dtypes, patterns, seeds = (
    st.sampled_from(DTYPES),
    st.sampled_from(sorted(PATTERNS)),
    st.integers(0, 99),
)


def problem(op, dtype, ranks, sample, seed=0, may_flush=False):
    case = Case(op, "torch", dtype, "eager", ranks, sample)
    inputs = draw_payload(case, sample, str(seed))
    return inputs, expect(case, Payload(sample, inputs, {}), 0, Departures(), may_flush)


def accepts(expected, got):
    return not got.numel() or expected.compare(got.double()).wrong is None


@given(dtypes, patterns, st.integers(2, 8), seeds, st.randoms(use_true_random=False))
def test_any_tree_of_rounded_adds_is_accepted(dtype, pattern, ranks, seed, random):
    inputs, (expected,) = problem("all_reduce", dtype, ranks, Sample((8, 64), values=pattern), seed)
    terms = list(inputs["x"])
    while len(terms) > 1:
        random.shuffle(terms)
        terms.append(terms.pop() + terms.pop())
    assert accepts(expected, terms[0])


@given(dtypes, st.integers(1, 8), seeds, st.booleans())
def test_one_wrong_bit_in_an_exact_sum_is_rejected(dtype, ranks, seed, may_flush):
    sample = Sample((8, 64), values="exact")
    inputs, (expected,) = problem("all_reduce", dtype, ranks, sample, seed, may_flush)
    total = inputs["x"].sum(0)
    assert accepts(expected, total)
    total.view(-1)[seed] = total.view(-1)[seed].nextafter(torch.tensor(math.inf, dtype=total.dtype))
    assert not accepts(expected, total)


@given(dtypes, patterns, seeds)
def test_a_dot_product_accumulated_one_term_at_a_time_is_accepted(dtype, pattern, seed):
    sample = Sample((4, 70, 5), {"dim": 0}, values=pattern)
    inputs, (expected,) = problem("all_gather_matmul", dtype, 1, sample, seed)
    a, b, total = inputs["a"][0].float(), inputs["b"][0].float(), torch.zeros(4, 5)
    for k in range(70):
        total += a[:, k, None] * b[k]
    assert accepts(expected, total.to(inputs["a"].dtype))


@given(dtypes, seeds)
def test_the_codes_are_the_nearest_by_exact_arithmetic(dtype, seed):
    sample = Sample((1, 32), {"group_size": 32}, values="ties")
    inputs, (codes, _) = problem("group_quant", dtype, 1, sample, seed)
    table = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).double().tolist()
    exact_table = list(map(Fraction, table))
    values = [Fraction(value) for value in inputs["x"].flatten().tolist()]
    scale = max(map(abs, values)) / 448
    for value, centre, bound in zip(
        values, codes.value[0].tolist(), codes.bound[0].tolist(), strict=True
    ):
        quotient = abs(value) / scale
        distances = [abs(quotient - code) for code in exact_table]
        least = min(distances)
        nearest = [code for code, d in zip(table, distances, strict=True) if d == least]
        assert [code for code in table if abs(code - abs(centre)) <= bound] == nearest


@given(st.sampled_from(sorted(FORMATS)), st.floats(-240, 240, width=32))
def test_rounding_agrees_with_torch(name, value):
    exact = torch.tensor([value], dtype=torch.float64)
    assert FORMATS[name].nearest(exact) == exact.float().to(FORMATS[name].dtype).double()
