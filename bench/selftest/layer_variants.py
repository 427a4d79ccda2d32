"""Correct implementations of the layer's ops that use what freedom their contracts give."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers.pytorch import dequantised
from bench.selftest.catalogue import correct
from bench.selftest.layer_parts import (
    ADD,
    ATTENTION,
    EXCHANGE,
    MATMUL,
    ROTARY,
    SILU,
    TOKEN,
    TOPK,
    activation,
    attention,
    blockwise,
    online,
    residual_norm,
    rotation,
    router,
)
from bench.selftest.parts import CORRECT, chop, everyones, per_token

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

LOG2_E = 1.4426950408889634

correct(
    ADD, "three_roundings", residual_norm(lambda x, r: x + r, weigh=lambda n, w: n.to(w.dtype) * w)
)
correct(
    ADD,
    "running_sum",
    residual_norm(energy=lambda h, _: h.square().cumsum(-1)[..., -1:] / h.shape[-1]),
)


def _rounds_silu(x: Tensor) -> Tensor:
    gate, up = x.tensor_split(2, -1)
    return torch.nn.functional.silu(gate.float()).to(x.dtype) * up


correct(SILU, "rounds_silu", _rounds_silu)
correct(SILU, "exp2", activation(lambda gate, up: up * (gate / (1 + (gate * -LOG2_E).exp2()))))

correct(TOKEN, "reciprocal", per_token(divide=lambda rows, scales: rows * scales.reciprocal()))
correct(
    TOKEN,
    "declared_floor",
    per_token(scale=lambda peak, largest: (peak / largest).clamp_min(2**-18)),
    departures={"scale_floor": 2**-18},
)


def _narrow_tensor_core(a: Tensor, b: Tensor) -> Tensor:
    """Cuts the sum, and each step's addend, to 14 bits."""
    total = a.new_zeros((*a.shape[:-1], len(b)))
    for left, right in zip(a.split(32, -1), b.split(32, -1), strict=True):
        total = chop(total + chop(left @ right.T, 10), 10)
    return total


def _transposed(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, dtype: Any) -> Tensor:
    return (dequantised(b, b_scales, 128).flip(-1) @ dequantised(a, a_scales).flip(-1).mT).mT.to(
        dtype
    )


correct(MATMUL, "scales_each_block", blockwise())
correct(MATMUL, "transposed_backwards", _transposed)
correct(
    MATMUL,
    "declared_14_bits",
    blockwise(_narrow_tensor_core),
    departures={"fp8_accumulator_bits": 14},
)

correct(ROTARY, "all_in_dtype", rotation(lambda cos_sin, positions: cos_sin[positions]))
correct(ROTARY, "float64", rotation(lambda cos_sin, positions: cos_sin[positions].double()))


def _last_of_equals(logits: Tensor, k: int) -> Tensor:
    return logits.argsort(dim=-1, stable=True)[..., -k:].flip(-1)


def _scales_then_subtracts(logits: Tensor) -> Tensor:
    powers = (logits * LOG2_E - logits.amax(-1, keepdim=True) * LOG2_E).exp2()
    return powers * powers.sum(-1, keepdim=True).reciprocal()


correct(TOPK, "ties_to_the_last", router(choose=_last_of_equals))
correct(TOPK, "exp2", router(_scales_then_subtracts))


def _rounded_partitions(scores: Tensor, values: Tensor, dtype: Any) -> Tensor:
    pieces = list(zip(scores.split(256, -1), values.split(256, -2), strict=True))
    shares = torch.stack([part.logsumexp(-1, keepdim=True) for part, _ in pieces]).softmax(0)
    results = [part.softmax(-1).nan_to_num(0).to(dtype).float() @ rows for part, rows in pieces]
    return (torch.stack(results).to(dtype) * shares).sum(0)


correct(ATTENTION, "online", attention(online(32)))
correct(ATTENTION, "rounded_partitions", attention(_rounded_partitions))


def _gathers_everything(x: Tensor, send: list[int], _: object, group: ProcessGroup) -> Tensor:
    tables = everyones(torch.tensor(send, device=x.device), group).tolist()
    sources = zip(everyones(x, group), tables, strict=True)
    return torch.cat([rows.split(table)[group.rank()] for rows, table in sources])


def _bytes_on_the_wire(x: Tensor, *rest: Any) -> Any:
    raw = x.clone(memory_format=torch.contiguous_format).unsqueeze(-1).view(torch.uint8)
    return CORRECT[EXCHANGE](raw, *rest).view(x.dtype).squeeze(-1)


correct(EXCHANGE, "gathers_everything", _gathers_everything)
correct(EXCHANGE, "bytes_on_the_wire", _bytes_on_the_wire)
