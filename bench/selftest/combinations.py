"""Planted faults that need an unusual parameter or several traits at once, or hide by refusing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bench.model.domain import Domain, multiples
from bench.model.errors import Unsupported
from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import CORRECT, Part, after, as_if_dense, before, lose_tail

if TYPE_CHECKING:
    from torch import Tensor

SILU, NORM, QUANT, TOPK = "silu_and_mul", "add_rms_norm", "group_quant", "topk_softmax"
GRID_LIMIT = 65535


def _rows(x: Tensor) -> int:
    return x.shape[:-1].numel()


def _second_kernel(op: str, chosen: Part, kernel: Part) -> Part:
    """A library that takes another kernel for the calls that are `chosen`."""
    return lambda *arguments: (kernel if chosen(*arguments) else CORRECT[op])(*arguments)


def _loses_tail(op: str, chosen: Part) -> Part:
    return _second_kernel(op, chosen, after(op, lose_tail()))


# Two traits together.
fault(
    5,
    SILU,
    "wide_rows_as_if_dense",
    _second_kernel(SILU, lambda x: x.shape[-1] >= 8192, before(SILU, as_if_dense)),
    r"x\d{4,}-.*x\.sliced",
)
fault(
    2,
    NORM,
    "wide_rows_narrow_the_weight",
    _second_kernel(
        NORM,
        lambda x, *_: x.shape[-1] > 1 << 15,
        lambda x, residual, weight, eps: CORRECT[NORM](x, residual, weight.half().to(x), eps),
    ),
    r"x65536-large\.weight",
)
fault(
    4,
    NORM,
    "tail_of_many_ragged_rows",
    _loses_tail(NORM, lambda x, *_: _rows(x) > 256 and x.shape[-1] > 2048 and x.shape[-1] % 128),
    r"x(8200|9001)-",
)
fault(
    4,
    TOPK,
    "many_experts_in_a_large_batch",
    _loses_tail(TOPK, lambda logits, *_: _rows(logits) > 2048 and 128 < logits.shape[-1] < 500),
    r"/\d{4,}x(160|257|300)-",
)

# A parameter that no corner has.
fault(4, TOPK, "odd_k", _loses_tail(TOPK, lambda _, k, __: k > 1 and k % 2), "-k[357]-")
fault(4, QUANT, "large_groups", _loses_tail(QUANT, lambda _, size: size > 128), "group_size256")


# The probe of 65,537 rows has a ragged width, which these kernels do not take.
def _one_block_a_row(x: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
    codes, scales = CORRECT[QUANT](x, group_size)
    if x.ndim > 1 and x.shape[-2] > GRID_LIMIT and x.numel() < 1 << 31:
        scales[..., GRID_LIMIT + 1 :, :] = 0
    return codes, scales


def _refusing_ragged(kernel: Part) -> Part:
    def group_quant(x: Tensor, group_size: int) -> object:
        if x.shape[-1] % 128 or group_size != 128:
            raise Unsupported("needs whole groups of 128")
        return kernel(x, group_size)

    return group_quant


WHOLE_GROUPS = Domain(sizes={"width": multiples(128), "group_size": [128]})
fault(4, QUANT, "grid_behind_a_refusal", _refusing_ragged(_one_block_a_row), "65537x")
fault(4, QUANT, "grid_behind_a_domain", _one_block_a_row, "65537x", domain=WHOLE_GROUPS)
correct(QUANT, "refuses_ragged", _refusing_ragged(CORRECT[QUANT]))

# Three traits together, which draws are there to reach.
fault(
    4,
    SILU,
    "even_batch_of_odd_width",
    _loses_tail(
        SILU, lambda x: _rows(x) % 16 == 0 and 16 < _rows(x) < 500 and x.shape[-1] % 32 == 30
    ),
    suite="explore",
)
fault(
    4,
    NORM,
    "between_two_tiles",
    _loses_tail(
        NORM,
        lambda x, *_: 64 < _rows(x) < 256 and 512 < x.shape[-1] < 4096 and x.shape[-1] % 64 == 0,
    ),
    suite="explore",
)
