"""FlashInfer's router for DeepSeek-V3."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.model.cases import DTYPES
from bench.model.domain import Domain
from bench.providers import limits
from bench.providers.flashinfer.library import kernel, module

if TYPE_CHECKING:
    from torch import Tensor

_routing = module("fused_moe.fused_routing_dsv3")


@kernel(
    "grouped_topk",
    _routing,
    "get_dsv3_fused_routing_module",
    dtypes=DTYPES,
    departures={"rounds": ("weights",)},
    domain=Domain(
        # With fewer groups, its limits on their size and on k leave hardly a router.
        sizes={
            "experts": range(2, 257),
            "groups": range(8, 33),
            "k": range(1, 9),
            "renormalize": [True],
        },
        layouts=limits.CONTIGUOUS,
    ),
)
def grouped_topk(
    logits: Tensor,
    bias: Tensor,
    k: int,
    groups: int,
    top_groups: int,
    renormalize: bool,
    scale: float,
) -> tuple[Tensor, Tensor]:
    tokens, experts = logits.shape
    limits.require(experts // groups * top_groups <= 128, "takes 128 experts in the best groups")
    weights, ids = logits.new_empty(tokens, k), logits.new_empty(tokens, k, dtype=torch.int32)
    _routing().fused_topk_deepseek(logits, bias, groups, top_groups, k, scale, weights, ids)
    return weights.float(), ids
