"""The short convolution and the scans of state-space and linear-attention layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.providers.pytorch.ragged import owners_of_rows
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor

CHUNK = 64

Advance = Callable[..., tuple["Tensor", "Tensor"]]
"""From states and a chunk of each per-token tensor, to the outputs and the next states.

All are float32, and their axes are sequences, heads, tokens and lanes.
"""


def initial_states(states: Tensor, slots: Tensor, resumes: Tensor) -> Tensor:
    held = states[slots.clamp_min(0)]
    return torch.where(resumes.view(-1, *[1] * (held.ndim - 1)), held, 0)


def store_states(states: Tensor, slots: Tensor, new: Tensor) -> None:
    """Padding writes slot 0 back as it was, so that no shape depends on the data."""
    real = (slots >= 0).view(-1, *[1] * (new.ndim - 1))
    states[slots.clamp_min(0)] = torch.where(real, new.to(states.dtype), states[:1])


def filtered(
    x: Tensor, weight: Tensor, history: Tensor, offsets: Tensor
) -> tuple[list[Tensor], Tensor]:
    """Each tap's products in float32, and each sequence's next history."""
    kept = history.shape[1]
    inputs = torch.cat([x, history.flatten(0, 1)])

    def rows_of(sequence: Tensor, rows: Tensor) -> Tensor:
        """A row before its sequence's first lies in the history."""
        position = rows - offsets[sequence]
        return inputs[torch.where(position >= 0, rows, len(x) + (sequence + 1) * kept + position)]

    def upto(count: int) -> Tensor:
        return torch.arange(count, device=x.device)

    rows = upto(x.shape[0])
    sequence = owners_of_rows(offsets[1:], x.shape[0])
    products = [
        rows_of(sequence, rows - kept + tap).float() * weight[:, tap] for tap in range(kept + 1)
    ]
    return products, rows_of(upto(history.shape[0])[:, None], offsets[1:, None] - kept + upto(kept))


def accepted_history(held: Tensor, accepted: Tensor, count: int) -> Tensor:
    rows = accepted[:, None].long() - 1 + torch.arange(count, device=held.device)
    return held.gather(1, rows[..., None].expand(-1, -1, held.shape[2]))


def with_drafts(held: Tensor, history: Tensor, x: Tensor, offsets: Tensor) -> Tensor:
    """Each slot's next inputs: its history but for the oldest, its tokens, and then as before."""
    kept = history.shape[1] - 1
    rows = offsets[:-1, None] + torch.arange(held.shape[1] - kept, device=x.device)
    drafts = torch.where(
        (rows < offsets[1:, None])[..., None], x[rows.clamp_max(x.shape[0] - 1)], held[:, kept:]
    )
    return torch.cat([history[:, 1:], drafts], 1)


@provider("causal_conv1d", name="torch", features=["biased", "padding", "drafts"])
def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    states: Tensor,
    offsets: Tensor,
    slots: Tensor,
    resumes: Tensor,
    activation: str,
    bias: Tensor | None = None,
    accepted: Tensor | None = None,
) -> Tensor:
    held = initial_states(states, slots, resumes)
    history = held if accepted is None else accepted_history(held, accepted, weight.shape[1] - 1)
    products, latest = filtered(x, weight, history, offsets)
    kept = latest if accepted is None else with_drafts(held, history, x, offsets)
    store_states(states, slots, kept)
    total = sum(products[1:], products[0] if bias is None else products[0] + bias)
    return (torch.nn.functional.silu(total) if activation == "silu" else total).to(x.dtype)


def decays(log_decays: Tensor) -> tuple[Tensor, Tensor]:
    """From the chunk's start to each token, and from each token to each later one."""
    sums = log_decays.cumsum(-2)
    return sums.exp(), (sums - sums.mT).tril().exp().tril()


def add_outer_products(
    states: Tensor, log_decays: Tensor, values: Tensor, keys: Tensor, queries: Tensor
) -> tuple[Tensor, Tensor]:
    since_start, between = decays(log_decays)
    outputs = since_start * (queries @ states.mT) + (between * (queries @ keys.mT)) @ values
    gained = (between[..., -1:, :] * values.mT) @ keys
    return outputs, since_start[..., -1:, :] * states + gained


def _unit_lower_inverse(matrix: Tensor) -> Tensor:
    """Of the identity plus what is below the diagonal. torch-xla has no triangular solve."""
    size = matrix.shape[-1]
    index = torch.arange(size, device=matrix.device)
    rows, columns = index[:, None], index
    inverse = (rows == columns).to(matrix.dtype)
    # Each step joins two inverted blocks of the diagonal, through the corner between them.
    for block in (1 << step for step in range((size - 1).bit_length())):
        corner = (rows // block % 2 == 1) & (columns // block == rows // block - 1)
        inverse = inverse - inverse @ torch.where(corner, matrix, 0) @ inverse
    return inverse


def delta_rule(
    states: Tensor, log_decays: Tensor, values: Tensor, keys: Tensor, queries: Tensor, betas: Tensor
) -> tuple[Tensor, Tensor]:
    since_start, between = decays(log_decays)
    changes = betas * (values - since_start * (keys @ states.mT))
    if keys.shape[-2] > 1:
        changes = _unit_lower_inverse(betas * between * (keys @ keys.mT)) @ changes
    return add_outer_products(states, log_decays, changes, keys, queries)


def _decay_lanes_first(states: Tensor, lanes: Tensor, *token: Tensor) -> tuple[Tensor, Tensor]:
    return delta_rule(states * lanes.exp(), *token)


def scan(
    advance: Advance,
    tokens: Sequence[Tensor],
    states: Tensor,
    offsets: Tensor,
    slots: Tensor,
    resumes: Tensor,
    draft_slots: Tensor | None = None,
    chunk: int = CHUNK,
) -> Tensor:
    """The float32 outputs. The axes of `tokens` are tokens, heads or their groups, and lanes."""
    heads = states.shape[1]
    tokens = [each.float().repeat_interleave(heads // each.shape[1], 1) for each in tokens]
    current = initial_states(states, slots, resumes).float()
    if draft_slots is not None:
        return _verify_drafts(advance, tokens, states, current, offsets, draft_slots)
    if tokens[0].shape[0] == slots.shape[0]:
        output, current = advance(current, *(each.unsqueeze(2) for each in tokens))
        store_states(states, slots, current)
        return output.squeeze(2)
    outputs = []
    for sequence, (start, stop) in enumerate(pairwise(offsets.tolist())):
        state = current[sequence, None]
        for first in range(start, stop, chunk):
            part = (each[None, first : min(first + chunk, stop)].transpose(1, 2) for each in tokens)
            output, state = advance(state, *part)
            outputs.append(output[0].transpose(0, 1))
        current[sequence] = state[0]
    store_states(states, slots, current)
    return torch.cat(outputs)


def _verify_drafts(
    advance: Advance,
    tokens: Sequence[Tensor],
    states: Tensor,
    current: Tensor,
    offsets: Tensor,
    draft_slots: Tensor,
) -> Tensor:
    """All sequences take a token together. One that has ended goes on, and stores nothing."""
    count, starts, outputs = tokens[0].shape[0], offsets[:-1].long(), []
    for step, slots in enumerate(draft_slots.unbind(1)):
        rows = (starts + step).clamp_max(count - 1)
        output, current = advance(current, *(each[rows].unsqueeze(2) for each in tokens))
        store_states(states, slots.masked_fill(starts + step >= offsets[1:], -1), current)
        outputs.append(output.squeeze(2))
    sequences = owners_of_rows(offsets[1:], count)
    steps = torch.arange(count, device=offsets.device) - starts[sequences]
    return torch.stack(outputs)[steps, sequences]


_chunked_scan, _chunked_delta_rule = partial(scan, add_outer_products), partial(scan, delta_rule)


def ssm_scan(
    x: Tensor,
    dt: Tensor,
    b: Tensor,
    c: Tensor,
    a: Tensor,
    d: Tensor,
    dt_bias: Tensor,
    *batch: Tensor,
    draft_slots: Tensor | None = None,
    gate: Tensor | None = None,
    run: Callable[..., Tensor] = _chunked_scan,
) -> Tensor:
    step = torch.nn.functional.softplus(dt + dt_bias).unsqueeze(-1)
    read = run((step * a[:, None], step * x, b, c), *batch, draft_slots=draft_slots)
    output = read + d[:, None] * x
    return (output if gate is None else output * torch.nn.functional.silu(gate.float())).to(x.dtype)


def gated_delta(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    log_decay: Tensor,
    beta: Tensor,
    states: Tensor,
    offsets: Tensor,
    slots: Tensor,
    resumes: Tensor,
    scale: float,
    draft_slots: Tensor | None = None,
    lane_decay: Tensor | None = None,
    run: Callable[..., Tensor] = _chunked_delta_rule,
) -> Tensor:
    tokens = [log_decay.unsqueeze(-1), value, key, query, beta.unsqueeze(-1)]
    if lane_decay is not None:
        tokens, run = [lane_decay, *tokens], partial(scan, _decay_lanes_first, chunk=1)
    read = run(tokens, states, offsets, slots, resumes, draft_slots=draft_slots)
    return (read * scale).to(value.dtype)


# A ragged batch is walked on the host, which neither a graph nor the compiler can follow.
provider("ssm_scan", "torch", modes=["eager"], features=["padding", "drafts", "gated"])(ssm_scan)
provider("gated_delta", "torch", modes=["eager"], features=["padding", "drafts", "lanes"])(
    gated_delta
)
