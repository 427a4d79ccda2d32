"""Planted faults and correct variants of the choice of experts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import (
    CORRECT,
    LOG2_E,
    Part,
    as_if_dense,
    before,
)

if TYPE_CHECKING:
    from torch import Tensor

TOPK = "topk_softmax"


def router(
    softmax: Part = lambda logits: logits.softmax(-1),
    choose: Part = lambda logits, k: logits.topk(k).indices,
) -> Part:
    def topk_softmax(logits: Tensor, k: int, renormalize: bool) -> Any:
        ids = choose(logits.float(), k)
        weights = softmax(logits.float()).gather(-1, ids)
        return weights * (weights.sum(-1, True).reciprocal() if renormalize else 1), ids.int()

    return topk_softmax


def _first_of_equals(logits: Tensor, k: int) -> Tensor:
    """Finds each chosen value again, so a tie names one expert twice."""
    return (logits.unsqueeze(-2) == logits.topk(k).values.unsqueeze(-1)).int().argmax(-1)


def _among_256(logits: Tensor, k: int) -> Tensor:
    return logits[..., :256].topk(k).indices


def _ids_alone_sorted(*arguments: Any) -> Any:
    weights, ids = CORRECT[TOPK](*arguments)
    return weights, ids.sort().values


def _router(through: Part = lambda weights, dtype: weights.to(dtype)) -> Part:
    def topk_softmax(logits: Tensor, *rest: Any) -> Any:
        weights, ids = CORRECT[TOPK](logits, *rest)
        return through(weights, logits.dtype).float(), ids

    return topk_softmax


def _routes_in_dtype(logits: Tensor, k: int, renormalize: bool) -> Any:
    weights, ids = logits.float().softmax(-1).to(logits.dtype).float().topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids.int()


_WEIGHTS = {"rounds": ("weights",)}


fault(1, TOPK, "always_renormalizes", before(TOPK, lambda _: True, 2), "renormalize0")
fault(
    1,
    TOPK,
    "chooses_in_bfloat16",
    router(choose=lambda x, k: x.bfloat16().topk(k).indices),
    "float32",
)
fault(1, TOPK, "undeclared_rounding", _router(), "33x256")
fault(
    1,
    TOPK,
    "weights_in_bfloat16",
    _router(lambda w, _: w.bfloat16()),
    "33x256",
    departures=_WEIGHTS,
)
fault(1, TOPK, "chooses_after_rounding", _routes_in_dtype, "33x256", departures=_WEIGHTS)
fault(2, TOPK, "tie_chosen_twice", router(choose=_first_of_equals), "constant")
fault(2, TOPK, "peak_not_subtracted", router(lambda x: x.exp() / x.exp().sum(-1, True)), "positive")
fault(4, TOPK, "only_256_experts", router(choose=_among_256), "x320")
fault(5, TOPK, "storage_order", before(TOPK, as_if_dense), r"logits\.sliced")
fault(7, TOPK, "ids_alone_sorted", _ids_alone_sorted, "33x256")


def _last_of_equals(logits: Tensor, k: int) -> Tensor:
    return logits.argsort(dim=-1, stable=True)[..., -k:].flip(-1)


def _scales_then_subtracts(logits: Tensor) -> Tensor:
    powers = (logits * LOG2_E - logits.amax(-1, keepdim=True) * LOG2_E).exp2()
    return powers * powers.sum(-1, keepdim=True).reciprocal()


correct(TOPK, "ties_to_the_last", router(choose=_last_of_equals))
correct(TOPK, "exp2", router(_scales_then_subtracts))
correct(TOPK, "rounds_weights", _router(), departures=_WEIGHTS)
correct(TOPK, "rounds_probabilities", _routes_in_dtype, departures={"rounds": ("probabilities",)})
