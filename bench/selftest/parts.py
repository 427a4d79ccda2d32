"""Correct implementations whose steps can be swapped, one at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers import pytorch

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

Part = Callable[..., Any]
LOG2_E = 1.4426950408889634


def quantiser(
    peak: Part = lambda groups: groups.abs().amax(-1),
    scale: Part = lambda peak, largest: peak.clamp_min(1e-10) / largest,
    divide: Part = lambda groups, scales: groups / scales,
    encode: Part = lambda quotients, fp8: quotients.to(fp8),
    padding: float = 0.0,
) -> Part:
    def group_quant(x: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
        (fp8, largest), width = pytorch.platform_fp8(), x.shape[-1]
        group_size = min(group_size, width)
        padded = torch.nn.functional.pad(x.float(), (0, -width % group_size), value=padding)
        groups = padded.reshape(*x.shape[:-1], -(-width // group_size), group_size)
        scales = scale(peak(groups), largest)
        quotients = divide(groups, scales.unsqueeze(-1)).clamp(-largest, largest)
        return encode(quotients.flatten(-2)[..., :width], fp8), scales

    return group_quant


def per_token(**steps: Any) -> Part:
    return lambda x: quantiser(**steps)(x, x.shape[-1])


def normaliser(
    gated: Part = lambda x, gate: x.float() * torch.nn.functional.silu(gate.float()),
    energy: Part = lambda h, dtype: h.square().mean(-1, keepdim=True),
    inverse: Part = lambda energy, eps: torch.rsqrt(energy + eps),
    weigh: Part = lambda normal, weight: (normal * weight).to(weight.dtype),
    shard: Part = lambda group: group.rank(),
) -> Part:
    def gated_rms_norm(
        x: Tensor, gate: Tensor, weight: Tensor, n_groups: int, eps: float, group: ProcessGroup
    ) -> Any:
        h, ranks = gated(x, gate), group.size()
        straddles = n_groups % ranks
        if straddles:
            h = pytorch.all_gather(h, -1, group)
        span = x.shape[-1] * ranks // n_groups
        h = h.reshape(*h.shape[:-1], h.shape[-1] // span, span)
        normal = (h * inverse(energy(h, x.dtype), eps)).flatten(-2)
        return weigh(normal.tensor_split(ranks, -1)[shard(group)] if straddles else normal, weight)

    return gated_rms_norm


def everyones(x: Tensor, group: ProcessGroup) -> Tensor:
    """Each rank's x, stacked."""
    return pytorch.all_gather(x.unsqueeze(0), 0, group)


def in_order(terms: Tensor) -> Tensor:
    total = terms[0].clone()
    for term in terms[1:]:
        total += term
    return total


def own_slice(whole: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return whole.tensor_split(group.size(), dim)[group.rank()].clone()


def scatter_with(matmul: Part) -> Part:
    return lambda a, b, dim, group: pytorch.reduce_scatter(matmul(a, b), dim, group)


def gather_with(matmul: Part) -> Part:
    return lambda a, b, dim, group: matmul(pytorch.all_gather(a, dim, group), b)


CORRECT: dict[str, Part] = {
    "group_quant": quantiser(),
    "gated_rms_norm": normaliser(),
    "all_reduce": pytorch.all_reduce,
    "all_gather": pytorch.all_gather,
    "reduce_scatter": pytorch.reduce_scatter,
    "matmul_reduce_scatter": pytorch.matmul_reduce_scatter,
    "all_gather_matmul": pytorch.all_gather_matmul,
    "add_rms_norm": pytorch.add_rms_norm,
    "silu_and_mul": pytorch.silu_and_mul,
    "token_quant": per_token(),
    "block_scaled_matmul": pytorch.block_scaled_matmul,
    "rotary_embedding": pytorch.rotary_embedding,
    "topk_softmax": pytorch.topk_softmax,
    "paged_attention": pytorch.paged_attention,
    "all_to_all": pytorch.all_to_all,
}


def before(op: str, change: Part, argument: int = 0) -> Part:
    """The correct op, on an argument that went through `change`."""

    def changed(*arguments: Any) -> Any:
        replaced = list(arguments)
        replaced[argument] = change(arguments[argument])
        return CORRECT[op](*replaced)

    return changed


def after(op: str, damage: Part, when: Part = lambda x: True) -> Part:
    """The correct op. If `when(x)`, `damage(first result, *arguments)` works on it in place."""

    def damaged(*arguments: Any) -> Any:
        result = CORRECT[op](*arguments)
        first, *others = result if isinstance(result, tuple) else (result,)
        first = first.contiguous()
        if first.numel() and when(arguments[0]):
            damage(first, *arguments)
        return (first, *others) if others else first

    return damaged


def lose_tail(count: int = 1) -> Part:
    return lambda result, *_: result.view(-1)[-count:].zero_()


def chop(values: Tensor, bits: int) -> Tensor:
    """Drop the low bits of float32 values."""
    return (values.contiguous().view(torch.int32) >> bits << bits).view(torch.float32)


def as_if_dense(x: Tensor) -> Tensor:
    return beyond(x, x.numel(), start=0).view(x.shape) if x.numel() and 0 not in x.stride() else x


def offsets_wrap(x: Tensor) -> Tensor:
    """A row past 2^31 is read from the start, since a real wrap would leave the allocation."""
    if x.ndim < 2 or len(x) * x.stride(0) < 1 << 31:
        return x
    offsets = torch.arange(len(x), device=x.device) * x.stride(0)
    return torch.where((offsets >= 1 << 31).view(-1, *[1] * (x.ndim - 1)), x[0], x)


def cached_by_address(op: str, argument: int) -> Part:
    """Keeps its own copy of an argument for as long as the same tensor is passed."""
    held: list[Tensor] = []

    def cached(tensor: Tensor) -> Tensor:
        if not held or held[0] is not tensor:
            held[:] = tensor, tensor.clone()
        return held[1]

    return before(op, cached, argument)


def beyond(x: Tensor, count: int, start: int | None = None) -> Tensor:
    """The memory after the last element of x, or from `start` elements after its first."""
    reach = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.as_strided((count,), (1,), x.storage_offset() + (reach if start is None else start))


def without_subnormals(x: Tensor) -> Tensor:
    return torch.where(x.abs() < torch.finfo(x.dtype).tiny, 0, x)


def one_row_stride(x: Tensor) -> Tensor:
    """Treats 3-D input as rows that are evenly spaced."""
    if x.ndim != 3 or x.stride(0) <= x.shape[1] * x.stride(1) or x.stride(2) != 1:
        return x
    return x.as_strided(x.shape, (x.shape[1] * x.stride(1), *x.stride()[1:]))


def masks_by_multiplying(x: Tensor) -> Tensor:
    return x + 0 * beyond(x, 1) if x.numel() % 8 else x


def reuses_buffer(op: str) -> Part:
    buffers: dict[Any, Tensor] = {}

    def reusing(*arguments: Any) -> Tensor:
        result = CORRECT[op](*arguments)
        if result.numel() > 1 << 16:
            return result  # type: ignore[no-any-return]
        return buffers.setdefault((result.shape, result.dtype), result).copy_(result)

    return reusing


def counter_wraps(op: str, period: int) -> Part:
    """A flag from `period` calls ago satisfies the wait, and old data is taken for new."""
    history: deque[Tensor] = deque(maxlen=period)

    def wrapping(x: Tensor, *rest: Any) -> Any:
        if history and history[-1].shape != x.shape:
            history.clear()
        stale = history[0] if len(history) == period else x
        history.append(x.clone())
        return CORRECT[op](stale, *rest)

    return wrapping


def flushed(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(flushed, value))
    if getattr(value, "dtype", None) not in (torch.bfloat16, torch.float32):
        return value
    return without_subnormals(value)


def flushing(op: str) -> Part:
    return lambda *arguments: flushed(CORRECT[op](*flushed(arguments)))
