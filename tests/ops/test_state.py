"""The oracles of the convolution and the scans, against their definitions token by token."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from bench import registry
from bench.inputs.oracle import Payload, expect
from bench.inputs.payloads import draw_payload
from bench.model.cases import Case, Sample
from bench.model.departures import Departures
from bench.ops import OPS
from bench.providers.pytorch.state import add_outer_products, scan, ssm_scan
from bench.runner.rank.modes.base import bind

SCANS = ("ssm_scan", "gated_delta")
batches = st.fixed_dictionaries(
    {
        "phase": st.sampled_from(["prefill", "decode"]),
        "batch": st.integers(1, 9),
        "padding": st.booleans(),
    }
)


def drawn(op, sample, dtype="bfloat16", provider="torch", **departures):
    case = Case(op, provider, dtype, "eager", 1, OPS[op].fit(sample, 1))
    everyone = draw_payload(case, case.sample, "test")
    checks = expect(case, Payload(case.sample, everyone, {}), 0, Departures(**departures))
    return case, {name: stacked[0].clone() for name, stacked in everyone.items()}, checks


def conv_token(given, params, row, state):
    window = torch.cat([state, given["x"][row, None]])
    total = (window * given["weight"].T).sum(0) + given.get("bias", 0)
    return total * total.sigmoid(), window[1:]


def ssm_token(given, params, row, state):
    b, c = (given[name][row].repeat_interleave(params["group"], 0) for name in "bc")
    x, step = given["x"][row], (given["dt"][row] + given["dt_bias"]).exp().log1p()
    state = (step * given["a"]).exp()[:, None, None] * state
    state = state + torch.einsum("h,hp,hn->hpn", step, x, b)
    output = torch.einsum("hpn,hn->hp", state, c) + given["d"][:, None] * x
    gain = torch.nn.functional.silu(given["gate"][row]) if params["gated"] else 1
    return gain * output, state


def delta_token(given, params, row, state):
    query, key = (given[n][row].repeat_interleave(params["group"], 0) for n in ("query", "key"))
    state = given["log_decay"][row].exp()[:, None, None] * state
    state = state * given["lane_decay"][row, :, None].exp() if params["lanes"] else state
    change = given["value"][row] - torch.einsum("hpn,hn->hp", state, key)
    state = state + torch.einsum("h,hp,hn->hpn", given["beta"][row], change, key)
    return params["scale"] * torch.einsum("hpn,hn->hp", state, query), state


def assert_oracle_follows(op, sample, token):
    case, own, (output, pool) = drawn(op, sample)
    given = {name: t.double() if t.is_floating_point() else t for name, t in own.items()}
    states, params = given["states"].clone(), OPS[op].parameters(case.sample)
    offsets = given["offsets"].tolist()
    assert (offsets[0], offsets[-1]) == (0, sample.shape[0])
    for sequence, (start, stop) in enumerate(pairwise(offsets)):
        slot = int(given["slots"][sequence])
        assert stop > start and slot != 0
        if slot < 0:
            assert not output.bound[start:stop].isfinite().any()
            continue
        state = given["states"][slot]
        state = state if given["resumes"][sequence] else torch.zeros_like(state)
        for row in range(start, stop):
            result, state = token(given, params, row, state)
            torch.testing.assert_close(output.value[row], result, rtol=1e-9, atol=1e-9)
            assert output.bound[row].isfinite().all()
            drafted = "draft_slots" in given
            states[given["draft_slots"][sequence, row - start] if drafted else slot] = state
    torch.testing.assert_close(pool.value, states, rtol=1e-9, atol=1e-9)


@settings(max_examples=20)
@given(st.integers(1, 40), st.integers(2, 8), st.booleans(), batches)
def test_the_convolutions_oracle_follows_its_definition(tokens, taps, biased, batch):
    sample = Sample((tokens, 3), {"taps": taps, "biased": biased, **batch})
    assert_oracle_follows("causal_conv1d", sample, conv_token)


@settings(max_examples=20)
@given(st.integers(1, 40), st.integers(2, 8), st.integers(1, 8), st.booleans())
def test_a_slot_of_drafts_can_resume_after_any_of_them(tokens, taps, drafts, padding):
    sample = Sample((tokens, 3), {"taps": taps, "drafts": drafts, "padding": padding})
    _, own, (output, pool) = drawn("causal_conv1d", sample)
    given = {name: t.double() if t.is_floating_point() else t for name, t in own.items()}
    for sequence, (start, stop) in enumerate(pairwise(given["offsets"].tolist())):
        if (slot := given["slots"][sequence]) < 0:
            continue
        state = given["states"][slot, given["accepted"][sequence] - 1 :][: taps - 1]
        for count, row in enumerate(range(start, stop)):
            result, state = conv_token(given, {}, row, state)
            torch.testing.assert_close(output.value[row], result, rtol=1e-9, atol=1e-9)
            assert pool.value[slot, count:][: taps - 1].equal(state)
        end = taps - 2 + stop - start
        assert pool.value[slot, end:].equal(given["states"][slot, end:])


@settings(max_examples=8)
@given(st.integers(1, 40), st.sampled_from([0, 2]), batches)
def test_the_oracle_follows_a_gate(tokens, drafts, batch):
    sample = OPS["ssm_scan"].sample((tokens, 4, 3), 5, drafts=drafts, gated=1, **batch)
    assert_oracle_follows("ssm_scan", sample, ssm_token)


@pytest.mark.parametrize(("op", "token"), [("ssm_scan", ssm_token), ("gated_delta", delta_token)])
@settings(max_examples=20)
@given(st.integers(1, 100), st.sampled_from([0, 0, 1, 3]), st.booleans(), batches)
def test_a_scans_oracle_follows_its_definition(op, token, tokens, drafts, exact, batch):
    values = "exact" if exact else "normal"
    sample = OPS[op].sample((tokens, 4, 3), 5, values, group=2, drafts=drafts, **batch)
    assert_oracle_follows(op, sample, token)


@settings(max_examples=8)
@given(st.integers(1, 40), st.sampled_from([0, 2]), batches)
def test_the_oracle_follows_a_decay_for_each_lane(tokens, drafts, batch):
    sample = OPS["gated_delta"].sample((tokens, 4, 3), 5, group=2, drafts=drafts, lanes=1, **batch)
    assert_oracle_follows("gated_delta", sample, delta_token)


@pytest.mark.parametrize("op", SCANS)
@pytest.mark.parametrize(("values", "rounds"), [("normal", ()), ("exact", ("operands",))])
def test_one_percent_shows_in_each_result_of_a_long_scan_in_bfloat16(op, values, rounds):
    sample = OPS[op].sample((300, 4, 16), 128, values, group=2, batch=2)
    for check in drawn(op, sample, rounds=rounds)[2]:
        judged = check.bound > 0
        assert (check.bound < 0.009 * check.value.abs())[judged].double().mean() > 0.25


@pytest.mark.parametrize("op", SCANS)
@pytest.mark.parametrize("variant", ["token_by_token", "long_chunks", "rounds_operands"])
@settings(max_examples=12)
@given(
    st.sampled_from(["normal", "exact", "positive", "constant", "scales", "small", "outlier"]),
    st.sampled_from(["float16", "bfloat16"]),
    st.integers(1, 300),
    st.data(),
)
def test_other_orders_and_roundings_stay_within_the_bound(op, variant, values, dtype, tokens, data):
    registry.load(selftest=True)
    provider = registry.PROVIDERS[op, f"correct.{variant}"]
    depth, cache = data.draw(st.integers(1, 40)), data.draw(st.sampled_from(["float32", "dtype"]))
    aim = data.draw(st.sampled_from(list(OPS[op].signature)[:5]))
    sample = OPS[op].sample((tokens, 2, 4), depth, values, batch=2, cache=cache)
    sample = Sample(sample.shape, sample.params, values, aim)
    case, own, checks = drawn(op, sample, dtype, provider.name, **provider.departures)
    output = bind(provider, case, list(own.values()), None)(*own.values())
    for check, result in zip(checks, (output, own["states"]), strict=True):
        assert check.compare(result.double()).wrong is None


def test_decays_whose_running_sum_overflows_leave_only_their_own_heads_unjudged():
    sample = replace(OPS["ssm_scan"].sample((11, 128, 2), 18, "limit"), aim="a")
    registry.load()
    case, own, checks = drawn("ssm_scan", sample)
    provider = registry.PROVIDERS["ssm_scan", "torch"]
    output = bind(provider, case, list(own.values()), None)(*own.values())
    assert output.isnan().any()
    assert checks[0].compare(output.double()).wrong is None
    assert checks[0].judged_share() > 0.25


def test_a_state_that_overflows_when_read_before_its_decay_is_not_judged():
    sample = OPS["ssm_scan"].sample((40, 4, 8), 8, phase="decode")
    registry.load()
    case, own, _ = drawn("ssm_scan", sample)
    own["states"].fill_(1e38), own["c"].fill_(1), own["a"].fill_(-4), own["dt"].fill_(8)
    everyone = {name: tensor[None].clone() for name, tensor in own.items()}
    check = expect(case, Payload(case.sample, everyone, {}), 0, Departures())[0]
    provider = registry.PROVIDERS["ssm_scan", "torch"]
    output = bind(provider, case, list(own.values()), None)(*own.values())
    assert output.isinf().all() and (check.value.abs() < 1e38).all()
    assert check.compare(output.double()).wrong is None


class Waits(TorchDispatchMode):
    """Counts the ops that would make the host wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        indices = args[1] if name in ("index", "index_put_") else ()
        by_mask = any(each is not None and each.dtype == torch.bool for each in indices)
        self.count += by_mask or name in ("nonzero", "_local_scalar_dense")
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("op", SCANS)
def test_a_longer_scan_makes_its_oracle_wait_for_a_device_no_more_often(op):
    def waits(tokens):
        with Waits() as counted:
            drawn(op, OPS[op].sample((tokens, 2, 8), 8, batch=3))
        return counted.count

    assert 0 < waits(300) == waits(1200)


def test_the_torch_scan_takes_the_drafts_of_all_sequences_together():
    sample, batches = OPS["ssm_scan"].sample((600, 2, 2), 2, phase="decode", drafts=3), []
    _, own, (output, _) = drawn("ssm_scan", sample)

    def advance(states, *token):
        batches.append(len(states))
        return add_outer_products(states, *token)

    draft_slots = own.pop("draft_slots")
    result = ssm_scan(*own.values(), draft_slots=draft_slots, run=partial(scan, advance))
    assert output.compare(result.double()).wrong is None
    assert batches == [len(draft_slots)] * 3
