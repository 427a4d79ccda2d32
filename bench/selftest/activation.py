"""Planted faults and correct variants of the activations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import (
    LOG2_E,
    Part,
    after,
    as_if_dense,
    before,
    flushing,
    lose_tail,
    offsets_wrap,
)

if TYPE_CHECKING:
    from torch import Tensor

SILU = "silu_and_mul"


def activation(gated: Part) -> Part:
    """`gated(gate, up)` works in float32."""
    return lambda x: gated(*x.float().tensor_split(2, -1)).to(x.dtype)


fault(1, SILU, "quick_gelu", activation(lambda g, up: g * (1.702 * g).sigmoid() * up), "83x512")
fault(1, SILU, "sigmoid_in_half", activation(lambda g, up: g * g.sigmoid().half() * up), "83x512")
fault(
    2,
    SILU,
    "exp_overflows",
    activation(lambda g, up: g * (g.exp() / (1 + g.exp())) * up),
    "positive",
)
fault(
    2, SILU, "gate_clamped", activation(lambda g, up: g.clamp_max(7) * g.sigmoid() * up), "scales"
)
fault(3, SILU, "row_offset", before(SILU, offsets_wrap), "far")
fault(4, SILU, "vector_tail", after(SILU, lose_tail(), lambda x: x.shape[-1] % 16 == 2), "x(9|17)-")
fault(5, SILU, "storage_order", before(SILU, as_if_dense), r"x\.sliced")
fault(7, SILU, "halves_swapped", activation(lambda up, g: g * g.sigmoid() * up), "83x512")


def _rounds_silu(x: Tensor) -> Tensor:
    gate, up = x.tensor_split(2, -1)
    return torch.nn.functional.silu(gate.float()).to(x.dtype) * up


correct(SILU, "rounds_silu", _rounds_silu)
correct(SILU, "exp2", activation(lambda gate, up: up * (gate / (1 + (gate * -LOG2_E).exp2()))))
correct(SILU, "flushes_like_a_vendor", flushing(SILU), dtypes=("bfloat16", "float32"))
