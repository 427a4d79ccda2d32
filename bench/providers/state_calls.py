"""The conventions that libraries took over from Mamba's and flash-linear-attention's kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bench.model.domain import Domain
from bench.providers import limits
from bench.providers.pytorch.state import initial_states, store_states

if TYPE_CHECKING:
    from torch import Tensor

CHUNKED: dict[str, Any] = {
    "modes": ("eager",),  # The chunks are counted on the host.
    "dtypes": limits.HALF_PRECISION,
    "departures": {"rounds": ("operands",)},
}
CONV_LAYOUTS = {
    "x": limits.SEPARATE_ROWS,
    "states": (*limits.SEPARATE_ROWS, "transposed"),
    **dict.fromkeys(
        ("weight", "bias", "offsets", "slots", "resumes", "accepted"), limits.CONTIGUOUS
    ),
}


def in_phase(
    phase: str,
    layouts: Collection[str] | Mapping[str, Collection[str]],
    **sizes: Sequence[Any],
) -> Domain:
    return Domain(sizes={"phase": (phase,), **sizes}, layouts=layouts)


def activation_name(activation: str) -> str | None:
    return None if activation == "none" else activation


def for_each_channel(
    x: Tensor, dt: Tensor, a: Tensor, d: Tensor, dt_bias: Tensor, depth: int
) -> dict[str, Any]:
    """The arguments of `selective_state_update` that Mamba2 has once for each head."""
    return {
        "dt": dt[..., None].expand_as(x),
        "A": a[:, None, None].expand(*x.shape[1:], depth),
        "D": d[:, None].expand(x.shape[1:]),
        "dt_bias": dt_bias[:, None].expand(x.shape[1:]),
        "dt_softplus": True,
    }


def on_gathered_states(kernel: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., Tensor]:
    """`gated_delta`, from a kernel that takes and returns one float32 state for each sequence."""

    def gated_delta(*arguments: Any, **features: Tensor) -> Tensor:
        *tokens, states, offsets, slots, resumes, scale = arguments
        initial = initial_states(states, slots, resumes).float().contiguous()
        # A copy, since the kernels cache their chunks by the identity of this tensor.
        output, last = kernel(*tokens, scale, initial, offsets.clone(), **features)
        store_states(states, slots, last)
        return output

    return gated_delta
