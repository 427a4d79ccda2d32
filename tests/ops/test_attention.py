"""The oracle of attention against a slow formula, and what its sharp inputs can see."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.inputs.oracle import Payload, expect
from bench.inputs.payloads import draw_payload
from bench.model.cases import DTYPES, Case, Sample
from bench.model.departures import Departures
from bench.ops import OPS
from bench.ops.attention.ragged import BATCHES
from bench.ops.contract import CallContext

SHARED = {
    "window": st.integers(1, 9),
    "soft_cap": st.sampled_from([1.5, 30]),
    "sinks": st.just(True),
    "cache": st.just("fp8"),
    "padding": st.just(True),
    "vacant_nan": st.just(True),
    "pool": st.integers(1, 99),
    "markers": st.sampled_from(["tally", "ladder"]),
}
USUAL = {"group": st.integers(1, 2), "block": st.integers(1, 5), "gain": st.just(3)}


def solve(op, sample, dtype="bfloat16"):
    sample = OPS[op].fit(OPS[op].normalised(sample), 1)
    case = Case(op, "torch", dtype, "eager", 1, sample)
    drawn = draw_payload(case, sample, "test")
    inputs = {k: v[0].double() if v.is_floating_point() else v[0].long() for k, v in drawn.items()}
    return sample, inputs, expect(case, Payload(sample, drawn, {}), 0, Departures())


def sequences_of(op, sample, inputs):
    """For each sequence: its first row, its queries, and the keys and values of its tokens."""
    params, head = OPS[op].parameters(sample), sample.shape[-1]
    query, keys, values = list(inputs.values())[:3]
    if op == "attention":
        starts, lengths = inputs["query_starts"].tolist(), inputs["key_starts"].diff().tolist()
    else:
        starts, lengths = range(0, len(query) + 1, params["queries"]), inputs["lengths"].tolist()
        query = query.unflatten(1, (query.shape[1] // head, head))
    for n, length in enumerate(lengths):
        if "block_tables" in inputs:
            own = [
                each[inputs["block_tables"][n]].flatten(0, 1)[:length] for each in (keys, values)
            ]
        else:
            own = [each[inputs["key_starts"][n] :][:length] for each in (keys, values)]
        yield starts[n], query[starts[n] : starts[n + 1]], *own


def slow_attention(op, sample, inputs):
    """For each row and query head that has tokens, the output and the log-sum-exp."""
    params, found = OPS[op].parameters(sample), {}
    scale, cap = params["gain"] / math.sqrt(sample.shape[-1]), params["soft_cap"]
    for first, queries, keys, values in sequences_of(op, sample, inputs):
        keys, values = keys * inputs.get("key_scale", 1), values * inputs.get("value_scale", 1)
        for row, heads in enumerate(queries if len(keys) else [], first):
            own = len(keys) - len(queries) + row - first
            tokens = [
                token
                for token in range(own + 1 if params.get("causal", True) else len(keys))
                if abs(own - token) < (params["window"] or math.inf)
                and ("mask" not in inputs or inputs["mask"][row, token])
            ]
            for head, query in enumerate(heads):
                shared = head // params["group"]
                scores = [scale * float(query @ keys[token, shared]) for token in tokens]
                scores = [cap * math.tanh(score / cap) if cap else score for score in scores]
                every = scores + ([float(inputs["sinks"][head])] if params["sinks"] else [])
                total = max(every) + math.log(math.fsum(math.exp(s - max(every)) for s in every))
                weights = torch.tensor([math.exp(s - total) for s in scores], dtype=torch.float64)
                found[row, head] = weights @ values[tokens, shared], total
    return found


def check_oracle(op, sample, dtype):
    sample, inputs, (output, *lse) = solve(op, sample, dtype)
    slow = slow_attention(op, sample, inputs)
    assert output.bound.isfinite().all()
    heads = sample.shape[-2] * sample.params["group"]
    shape = (len(output.value), heads, sample.params.get("value_head", sample.shape[-1]))
    for at, (mixed, total) in slow.items():
        torch.testing.assert_close(output.value.view(shape)[at], mixed, rtol=1e-9, atol=1e-9)
        assert all(math.isclose(each.value[at], total, abs_tol=1e-9) for each in lse)
    sharp = (output.bound.view(shape) < 1).all(-1)
    assert sharp.nonzero().tolist() == sorted(map(list, slow))
    return sample, inputs


@settings(max_examples=60)
@given(
    st.tuples(*(st.integers(0, most) for most in (12, 4, 20)), st.integers(1, 2), st.just(4)),
    st.fixed_dictionaries(
        USUAL | {"causal": st.booleans(), "batch": st.sampled_from(BATCHES)},
        optional=SHARED
        | dict.fromkeys(("paged", "mask", "lse"), st.just(True))
        | {"value_head": st.integers(1, 6)},
    ),
    st.sampled_from(DTYPES),
)
def test_prefill_oracle(shape, params, dtype):
    sample, inputs = check_oracle("attention", Sample(shape, params), dtype)
    op = OPS["attention"]
    whole = Sample(sample.shape, op.parameters(sample))
    max_queries, max_keys, *_ = op.scalars(whole, CallContext(None, sample.shape[0], 0, 1))
    queries, lengths = inputs["query_starts"].diff(), inputs["key_starts"].diff()
    assert (queries.sum(), (lengths - queries).sum()) == sample.shape[:3:2]
    assert all(queries >= ("padding" not in params)) and all(queries <= lengths)
    assert all(queries <= max_queries) and all(lengths <= max_keys)


@settings(max_examples=60)
@given(
    st.tuples(st.integers(0, 5), st.integers(1, 20), st.integers(1, 2), st.just(4)),
    st.fixed_dictionaries(USUAL, optional=SHARED | {"queries": st.integers(2, 6)}),
    st.sampled_from(DTYPES),
)
def test_decoding_oracle(shape, params, dtype):
    _, inputs = check_oracle("paged_attention", Sample(shape, params), dtype)
    lengths = inputs["lengths"]
    assert all(lengths[lengths > 0] >= params.get("queries", 1))
    assert bool((lengths == 0).any()) == ("padding" in params and len(lengths) > 1)


def tallies(op, wanted):
    return [s for s in OPS[op].corners() if s.params.get("markers") == "tally" and wanted(s)]


def effects(op, sample):
    """For each sequence, how far the output moves, in bounds, if a row gains or loses a token.

    A correct kernel is within one bound, so a change by more than two is certain to be red.
    """
    sample, inputs, (output, *_) = solve(op, sample)
    params, head = OPS[op].parameters(sample), sample.shape[-1]
    value, bound = (each.view(len(each), -1, head) for each in (output.value, output.bound))
    for first, queries, keys, values in sequences_of(op, sample, inputs):
        behind = torch.arange(len(keys) - len(queries), len(keys))[:, None] - torch.arange(
            len(keys)
        )
        seen = (behind.abs() < (params["window"] or len(keys))) & (behind >= 0)
        moved = torch.zeros(seen.shape, dtype=torch.float64)
        column = values[:, 0].abs().argmax(-1)
        sign = values[:, 0].sum(-1)
        rows = slice(first, first + len(queries))
        products = queries[:, : params["group"]].transpose(0, 1) @ keys[:, 0].T
        for n, scores in enumerate(products * params["gain"] / math.sqrt(head)):
            weight = (scores - scores.masked_fill(~seen, -math.inf).logsumexp(-1, True)).exp()
            change = weight / (1 + weight) * (sign - value[rows, n][:, column]).abs()
            moved = moved.maximum(change / bound[rows, n][:, column])
        yield behind, moved


@pytest.mark.slow
@pytest.mark.parametrize(
    "op", ["paged_attention", pytest.param("attention", marks=pytest.mark.rig)]
)
def test_one_token_more_or_fewer_is_seen_at_every_position_of_128k(op):
    samples = tallies(op, lambda sample: max(sample.shape) > 131_000)
    assert samples
    for sample in samples:
        ((behind, moved),) = effects(op, sample)
        assert moved.shape[1] == 131_072
        least = moved.masked_fill(behind < 0, 0).amax(0).min()
        print(least)
        assert least > 2


@pytest.mark.parametrize("op", ["paged_attention", "attention"])
def test_every_query_sees_the_tokens_at_the_edges_of_its_window_and_chunk(op):
    def plain(sample):
        others = sample.params.keys() & {"mask", "soft_cap", "sinks", "cache", "padding"}
        return not others and sample.params.get("causal", True) and max(sample.shape) < 10_000

    for sample in tallies(op, lambda sample: plain(sample) and sample.params.get("window") != 1):
        window = sample.params.get("window", 0)
        for behind, moved in effects(op, sample):
            edges = torch.isin(behind, torch.tensor([-1, 0, window - 1, window]))
            # `effects` does not hold for the only token of a class.
            first_few = (behind >= 0).sum(-1, keepdim=True) <= 4
            assert (moved[edges & ~first_few] > 2).all(), sample.name
