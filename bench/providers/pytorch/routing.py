"""The choice of experts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor


@provider("topk_softmax", name="torch")
def topk_softmax(logits: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    weights, ids = logits.float().softmax(-1).topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids.int()
