"""Planted faults and correct variants of the short convolution and the scans."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers.limits import HALF_PRECISION
from bench.providers.pytorch import state
from bench.providers.pytorch.state import add_outer_products, decays, delta_rule, scan
from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import LOG2_E, Part

if TYPE_CHECKING:
    from torch import Tensor

CONV, SSM, DELTA = "causal_conv1d", "ssm_scan", "gated_delta"
_CONV_FEATURES, _SCAN_FEATURES = ("biased", "padding"), ("padding", "drafts")
_ROUNDS_OPERANDS: dict[str, Any] = {
    "departures": {"rounds": ("operands",)},
    "dtypes": HALF_PRECISION,
}


def convolver(
    load: Part = state.initial_states,
    store: Part = state.store_states,
    bounds: Part = lambda offsets: offsets,
    add: Part = lambda products, dtype: sum(products),
) -> Part:
    def causal_conv1d(
        x: Tensor, weight: Tensor, states: Tensor, *rest: Any, bias: Tensor | None = None
    ) -> Any:
        offsets, slots, resumes, activation = rest
        before = load(states, slots, resumes)
        products = state.filtered(x, weight, before, bounds(offsets))[0]
        store(states, slots, state.filtered(x, weight, before, offsets)[1])
        total = add(products, x.dtype) + (0 if bias is None else bias)
        return (total * total.sigmoid() if activation == "silu" else total).to(x.dtype)

    return causal_conv1d


def _masks_by_multiplying(states: Tensor, slots: Tensor, resumes: Tensor) -> Tensor:
    return states[slots] * resumes.view(-1, *[1] * (states.ndim - 1))


def _offset_wraps(states: Tensor, slots: Tensor, resumes: Tensor) -> Tensor:
    """A slot past 2^31 elements is read from the start, since a real wrap would leave the pool."""
    wrapped = slots.masked_fill(slots.long() * states.stride(0) >= 1 << 31, 0)
    return state.initial_states(states, wrapped, resumes)


def _stores_padding(states: Tensor, slots: Tensor, new: Tensor) -> None:
    states[slots.clamp_min(0)] = new.to(states.dtype)


def _forgets_history_of_short(x: Tensor, weight: Tensor, *batch: Any, **features: Any) -> Any:
    """A prefill of fewer tokens than the state holds keeps none of the old ones."""
    states, offsets, slots = batch[:3]
    output = state.causal_conv1d(x, weight, *batch, **features)
    if len(x) > len(slots):
        age = torch.arange(states.shape[1], 0, -1, device=x.device)
        old = age > offsets.diff()[:, None]
        state.store_states(states, slots, states[slots].masked_fill(old[..., None], 0))
    return output


def _on_tiles(offsets: Tensor) -> Tensor:
    return torch.cat([offsets[:-1] // 2 * 2, offsets[-1:]])


_conv_fault = partial(fault, op=CONV, features=_CONV_FEATURES)
for _kind, _name, _function, _where in (
    (1, "one_percent", convolver(add=lambda terms, _: 1.01 * sum(terms)), "bfloat16.*positive"),
    (3, "slot_offset", convolver(load=_offset_wraps), "states.far"),
    (4, "short_prefill_drops_history", _forgets_history_of_short, "40x96"),
    (4, "four_taps_at_most", convolver(add=lambda terms, _: sum(terms[-4:])), "taps5"),
    (6, "fresh_slot_times_zero", convolver(load=_masks_by_multiplying), "249x64"),
    (6, "padding_stored", convolver(store=_stores_padding), "padding"),
    (7, "starts_rounded_down", convolver(bounds=_on_tiles), "40x96"),
):
    _conv_fault(_kind, name=_name, function=_function, where=_where)


def _one_draft_accepted(*arguments: Any, **drafts: Any) -> Any:
    drafts = {name: torch.ones_like(accepted) for name, accepted in drafts.items()}
    return state.causal_conv1d(*arguments, **drafts)


def _short_draft_clears_the_rest(*arguments: Any, **drafts: Any) -> Any:
    _, weight, states, offsets, slots = arguments[:5]
    output = state.causal_conv1d(*arguments, **drafts)
    rows = torch.arange(states.shape[1], device=states.device)
    unused = rows >= weight.shape[1] - 2 + offsets.diff()[:, None]
    state.store_states(states, slots, states[slots].masked_fill(unused[..., None], 0))
    return output


fault(8, CONV, "one_draft_accepted", _one_draft_accepted, "drafts", features=["drafts"])
fault(6, CONV, "short_draft_clears", _short_draft_clears_the_rest, "drafts", features=["drafts"])

correct(
    CONV,
    "rounds_products",
    convolver(add=lambda terms, dtype: sum(each.to(dtype).float() for each in terms)),
    features=_CONV_FEATURES,
    departures={"rounds": ("products",)},
)
correct(
    CONV, "newest_first", convolver(add=lambda terms, _: sum(terms[::-1])), features=_CONV_FEATURES
)


_SCANS: dict[str, tuple[Part, Part]] = {
    SSM: (state.ssm_scan, add_outer_products),
    DELTA: (state.gated_delta, delta_rule),
}


def advancing(op: str, advance: Part, chunk: int = state.CHUNK) -> Part:
    return partial(_SCANS[op][0], run=partial(scan, advance, chunk=chunk))


def around_chunks(op: str, change: Part) -> Part:
    """`change(advance, states, *tokens)` takes the place of the right `advance`."""
    return advancing(op, partial(change, _SCANS[op][1]))


def around_batch(op: str, change: Part) -> Part:
    """`change(scan, states, offsets, slots, resumes, draft_slots)` takes the place of the scan."""

    def run(tokens: Any, *batch: Tensor, draft_slots: Tensor | None) -> Any:
        return change(partial(scan, _SCANS[op][1], tokens), *batch, draft_slots)

    return partial(_SCANS[op][0], run=run)


def _gains_too_much(advance: Part, states: Tensor, log_decays: Tensor, *rest: Tensor) -> Any:
    output, states = advance(states, log_decays, *rest)
    return output * 1.01, states


def _state_transposed(advance: Part, states: Tensor, *tokens: Tensor) -> Any:
    """The outputs read a square state by the wrong axis. The state itself is right."""
    square = states.shape[-1] == states.shape[-2]
    return advance(states.mT if square else states, *tokens)[0], advance(states, *tokens)[1]


def _full_chunk_loses_last(advance: Part, states: Tensor, *tokens: Tensor) -> Any:
    output, after = advance(states, *tokens)
    if output.shape[-2] == state.CHUNK:
        after = advance(states, *(each[..., :-1, :] for each in tokens))[1]
    return output, after


def _state_in_half(advance: Part, *arguments: Tensor) -> Any:
    output, states = advance(*arguments)
    return output, states.bfloat16().float()


def _always_resumes(run: Part, states: Tensor, *batch: Tensor) -> Any:
    offsets, slots, resumes, draft_slots = batch
    return run(states, offsets, slots, torch.ones_like(resumes), draft_slots)


def _all_drafts_accepted(run: Part, states: Tensor, *batch: Any) -> Any:
    offsets, slots, resumes, draft_slots = batch
    last = slots if draft_slots is None else draft_slots[:, -1]
    return run(states, offsets, last, resumes, draft_slots)


def _padding_takes_a_slot(run: Part, states: Tensor, *batch: Tensor) -> Any:
    offsets, slots, *rest = batch
    return run(states, offsets, slots.clamp_min(0), *rest)


def _table_of_a_thousand(run: Part, states: Tensor, *batch: Tensor) -> Any:
    offsets, slots, *rest = batch
    lost = torch.arange(len(slots), device=slots.device) >= 1000
    return run(states, offsets, slots.masked_fill(lost, -1), *rest)


def _groups_interleaved(op: str) -> Part:
    def run(tokens: Any, states: Tensor, *batch: Any, **features: Any) -> Any:
        tiled = [each.repeat(1, states.shape[1] // each.shape[1], 1) for each in tokens]
        return scan(_SCANS[op][1], tiled, states, *batch, **features)

    return partial(_SCANS[op][0], run=run)


def _one_token(
    states: Tensor, log_decays: Tensor, values: Tensor, keys: Tensor, queries: Tensor, *beta: Tensor
) -> tuple[Tensor, Tensor]:
    states = states * (log_decays * LOG2_E).exp2()
    changes = beta[0] * (values.mT - (states * keys).sum(-1, keepdim=True)) if beta else values.mT
    states = states + changes * keys
    return (states * queries).sum(-1).unsqueeze(-2), states


def _rounding_operands(op: str, chunk: int, gain: float = 1) -> Part:
    """As on matrix units: each operand of a matmul is in the dtype."""

    def advance(
        dtype: torch.dtype, states: Tensor, log_decays: Tensor, *tokens: Tensor
    ) -> tuple[Tensor, Tensor]:
        def narrow(operand: Tensor) -> Tensor:
            return operand.to(dtype).float()

        (values, keys, queries, *beta), (since_start, between) = tokens, decays(log_decays)
        if beta:
            overlaps = between * (narrow(beta[0] * keys) @ keys.mT)
            unit = torch.eye(keys.shape[-2], device=keys.device)
            inverse = narrow(
                torch.linalg.solve_triangular(overlaps, unit, upper=False, unitriangular=True)
            )
            erased = narrow(inverse @ narrow(beta[0] * since_start * keys)) @ narrow(states).mT
            values = narrow(narrow(inverse @ narrow(beta[0] * values)) - erased)
        scores = narrow(between * (queries @ keys.mT))
        output = since_start * (queries @ narrow(states).mT) + scores @ narrow(values)
        gained = narrow(between[..., -1:, :] * values.mT) @ keys
        return gain * output, since_start[..., -1:, :] * states + gained

    def rounding(first: Tensor, *rest: Any, **features: Any) -> Any:
        return advancing(op, partial(advance, first.dtype), chunk)(first, *rest, **features)

    return rounding


for _op in _SCANS:
    _scan_fault = partial(fault, op=_op, features=_SCAN_FEATURES)
    for _kind, _name, _function, _where in (
        (1, "one_percent", around_chunks(_op, _gains_too_much), "bfloat16.*300x4x64-normal"),
        (1, "running_state_in_half", around_chunks(_op, _state_in_half), "5x8x64"),
        (4, "full_chunk_loses_last", around_chunks(_op, _full_chunk_loses_last), "64x2x16"),
        (4, "thousand_sequences", around_batch(_op, _table_of_a_thousand), "1030x64"),
        (5, "state_transposed", around_chunks(_op, _state_transposed), "65x2x16"),
        (6, "fresh_slot_resumed", around_batch(_op, _always_resumes), "300x4x64"),
        (6, "padding_takes_a_slot", around_batch(_op, _padding_takes_a_slot), "padding"),
        (7, "groups_interleaved", _groups_interleaved(_op), "5x8x64"),
        (8, "all_drafts_accepted", around_batch(_op, _all_drafts_accepted), "drafts"),
    ):
        _scan_fault(_kind, name=_name, function=_function, where=_where)
    _scan_fault(
        1,
        name="one_percent_on_matrix_units",
        function=_rounding_operands(_op, 64, gain=1.01),
        where="bfloat16.*300x4x64-exact",
        **_ROUNDS_OPERANDS,
    )
    _features = (*_SCAN_FEATURES, "gated") if _op == SSM else _SCAN_FEATURES
    _sound = partial(correct, _op, features=_features)
    _sound("token_by_token", advancing(_op, _one_token, chunk=1))
    _sound("long_chunks", advancing(_op, _SCANS[_op][1], chunk=256))
    _sound("rounds_operands", _rounding_operands(_op, 64), **_ROUNDS_OPERANDS)


def _unsolved(states: Tensor, log_decays: Tensor, values: Tensor, *rest: Tensor) -> Any:
    """Tokens of one chunk do not see what the earlier ones wrote under their key."""
    keys, queries, betas = rest
    changes = betas * (values - decays(log_decays)[0] * (keys @ states.mT))
    return add_outer_products(states, log_decays, changes, keys, queries)


def _step_overflows(x: Tensor, dt: Tensor, *rest: Any, **features: Any) -> Any:
    """Its softplus has no branch for a large argument."""
    return state.ssm_scan(x, dt.masked_fill(dt > 88, torch.inf), *rest, **features)


def _gates_by_the_first_token(*arguments: Any, gate: Tensor | None = None) -> Any:
    return state.ssm_scan(*arguments, gate=None if gate is None else gate[:1])


fault(7, SSM, "first_tokens_gate", _gates_by_the_first_token, "gated", features=["gated"])
fault(1, DELTA, "chunk_not_solved", advancing(DELTA, _unsolved), "300x4", features=_SCAN_FEATURES)
fault(
    2,
    SSM,
    "softplus_overflows",
    _step_overflows,
    r"(positive|large|scales)\.dt-",
    features=_SCAN_FEATURES,
)


def _one_decay_for_all_lanes(*arguments: Any, lane_decay: Tensor | None = None) -> Any:
    first = None if lane_decay is None else lane_decay[..., :1].expand_as(lane_decay)
    return _SCANS[DELTA][0](*arguments, lane_decay=first)


def _decays_rows(*arguments: Any, lane_decay: Tensor | None = None) -> Any:
    """The decays of a square state go along its other axis."""
    query, key, value, log_decay, beta, states, offsets, slots, resumes, scale = arguments
    if lane_decay is None or key.shape[-1] != value.shape[-1]:
        return _SCANS[DELTA][0](*arguments, lane_decay=lane_decay)

    def advance(states: Tensor, lanes: Tensor, *token: Tensor) -> tuple[Tensor, Tensor]:
        return delta_rule(states * lanes.exp().mT, *token)

    tokens = (lane_decay, log_decay[..., None], value, key, query, beta[..., None])
    return (scale * scan(advance, tokens, states, offsets, slots, resumes, chunk=1)).to(value.dtype)


fault(5, DELTA, "first_lanes_decay", _one_decay_for_all_lanes, "lanes", features=["lanes"])
fault(7, DELTA, "lane_decays_on_rows", _decays_rows, "lanes", features=["lanes"])
