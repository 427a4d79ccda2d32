"""Kinds 5 and 6: strides and layout; memory that is not the call's own, or was never written."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.results import Kind
from bench.selftest.catalogue import fault
from bench.selftest.parts import CORRECT, Step, after, as_if_dense, before, beyond

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup


def _one_row_stride(x: Tensor) -> Tensor:
    """Treats 3-D input as rows that are evenly spaced."""
    if x.ndim != 3 or x.stride(0) <= x.shape[1] * x.stride(1) or x.stride(2) != 1:
        return x
    return x.as_strided(x.shape, (x.shape[1] * x.stride(1), *x.stride()[1:]))


def _trusts_singleton(x: Tensor) -> Tensor:
    if x.ndim != 3 or x.shape[1] != 1 or x.stride(1) > x.stride(0):
        return x
    return x.as_strided(x.shape, (x.stride(1), *x.stride()[1:]))


def _rounds_address_down(x: Tensor) -> Tensor:
    return x.as_strided(x.shape, x.stride(), x.storage_offset() // 8 * 8)


def _scales_column_major(x: Tensor, group_size: int) -> Any:
    codes, scales = CORRECT["group_quant"](x, group_size)
    return codes, scales.mT.contiguous().view(scales.shape) if x.ndim == 2 else scales


def _masks_by_multiplying(x: Tensor) -> Tensor:
    return x + 0 * beyond(x, 1) if x.numel() % 8 else x


def _peak_reads_on(x: Tensor, group_size: int) -> Any:
    codes, scales = CORRECT["group_quant"](x, group_size)
    if x.shape[-1] % group_size and x.numel():
        last = scales.view(-1)[-1:]
        last.copy_(torch.fmax(last, beyond(x, 1).float().abs() / 448))
    return codes, scales


def _overruns_output(x: Tensor, group: ProcessGroup) -> Tensor:
    total = x.new_empty(x.shape).copy_(CORRECT["all_reduce"](x, group))
    spare = -x.numel() % 8
    if total.untyped_storage().nbytes() >= total.nbytes + spare * x.itemsize:
        beyond(total, spare).zero_()
    return total


def _skips_zeros(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    total = CORRECT["reduce_scatter"](x, dim, group)
    return torch.where(total != 0, total, x.new_empty(total.shape))


def _adds_to_empty(a: Tensor, b: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    product = CORRECT["all_gather_matmul"](a, b, dim, group)
    return a.new_empty(product.shape).mul_(0).add_(product)


def _reuses_buffer(op: str) -> Step:
    buffers: dict[Any, Tensor] = {}

    def reusing(*arguments: Any) -> Tensor:
        result = CORRECT[op](*arguments)
        if result.numel() > 1 << 16:
            return result  # type: ignore[no-any-return]
        return buffers.setdefault((result.shape, result.dtype), result).copy_(result)

    return reusing


QUANT, NORM, SCATTER, GATHER = (
    "group_quant",
    "gated_rms_norm",
    "matmul_reduce_scatter",
    "all_gather_matmul",
)
for _op in (QUANT, "all_reduce", "all_gather", "reduce_scatter"):
    fault(5, _op, "storage_order", before(_op, as_if_dense), r"x\.transposed")
fault(5, QUANT, "one_row_stride", before(QUANT, _one_row_stride), "packed")
fault(5, QUANT, "assumes_alignment", before(QUANT, _rounds_address_down), "offset")
fault(5, QUANT, "scales_column_major", _scales_column_major)
fault(5, NORM, "gate_assumed_dense", before(NORM, as_if_dense, 1), r"gate\.")
fault(5, NORM, "weight_assumed_dense", before(NORM, as_if_dense, 2), r"weight\.")
fault(5, NORM, "singleton_stride", before(NORM, _trusts_singleton), "singleton")
fault(5, SCATTER, "b_assumed_dense", before(SCATTER, as_if_dense, 1), r"b\.")
fault(5, GATHER, "one_row_stride", before(GATHER, _one_row_stride), "packed")

fault(6, QUANT, "peak_reads_past_end", _peak_reads_on, "203")
fault(6, NORM, "masks_by_multiplying", before(NORM, _masks_by_multiplying), "/37x")
fault(6, SCATTER, "masks_by_multiplying", before(SCATTER, _masks_by_multiplying, 1), "/3[78]x")
fault(6, "all_reduce", "overruns_output", _overruns_output, "/37x", Kind.OUT_OF_BOUNDS)
fault(
    6,
    "all_gather",
    "writes_behind_input",
    after("all_gather", lambda _, x, *__: beyond(x, 1).zero_()),
    "",
    Kind.OUT_OF_BOUNDS,
)
fault(
    6,
    "all_reduce",
    "in_place",
    after("all_reduce", lambda out, x, _: x.copy_(out)),
    "",
    Kind.INPUT_MODIFIED,
)
fault(
    6,
    NORM,
    "gate_as_scratch",
    after(NORM, lambda _, x, gate, *__: gate.sigmoid_()),
    "",
    Kind.INPUT_MODIFIED,
)
fault(6, "reduce_scatter", "zeros_left_unwritten", _skips_zeros, "blank")
fault(6, GATHER, "beta_zero_times_garbage", _adds_to_empty)
for _op in ("all_reduce", NORM):
    fault(6, _op, "result_buffer_reused", _reuses_buffer(_op), "again", Kind.RESULT_OVERWRITTEN)
