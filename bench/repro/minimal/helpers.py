"""Functions that are copied into a script, without their annotations. They use only torch.

Each check returns a sentence for each thing that it finds wrong. None is stricter than the op's.
"""

from typing import Any

import torch
from torch import Tensor

from bench.model.cases import Shape


def placed(
    values: Any,
    dtype: torch.dtype,
    device: str,
    shape: Shape,
    stride: Shape,
    offset: int,
    around: float,
) -> Tensor:
    """A view with these strides and this offset, of memory that otherwise holds `around`."""
    end = offset + 1 + sum(max(n - 1, 0) * stride[axis] for axis, n in enumerate(shape))
    memory = torch.empty(end + 1024, dtype=dtype, device=device)
    memory[: 2**26].fill_(around)
    cells = [n if stride[axis] else min(n, 1) for axis, n in enumerate(shape)]
    memory.as_strided(cells, stride, offset).copy_(torch.as_tensor(values, dtype=dtype))
    return memory.as_strided(shape, stride, offset)


def wrong_values(name: str, actual: Tensor, expected: Any, bound: Any) -> list[str]:
    """An element whose bound is not finite may have any value."""
    got = actual.cpu().double()
    want, bound = (torch.as_tensor(t, dtype=got.dtype).expand_as(got) for t in (expected, bound))
    right = ((got - want).abs() <= bound) | (got == want) | (got.isnan() & want.isnan())
    wrong = map(tuple, (~right & bound.isfinite()).nonzero()[:8].tolist())
    return [f"{name}{[*i]} is {got[i]:.9g}, not {want[i]:.9g} +- {bound[i]:.3g}" for i in wrong]


def wrong_signs(name: str, actual: Tensor, negative: Any, zero: Any) -> list[str]:
    """A copy keeps the sign of a zero."""
    got = actual.cpu().double()
    wrong = (got.signbit() != torch.as_tensor(negative)) & torch.as_tensor(zero)
    return [f"{name}{i} is a zero with the wrong sign" for i in wrong.nonzero()[:8].tolist()]


def wrong_choices(name: str, actual: Tensor, allowed: Any) -> list[str]:
    """Along its last axis, `allowed` lists the right answers. None may come twice in a row."""
    got = actual.cpu().long()
    wrong = (got[..., None] != torch.as_tensor(allowed)).all(-1)
    wrong |= (got[..., None] == got[..., None, :]).tril(-1).any(-1)
    return [f"{name}{i} is {got[(*i,)]}, a wrong choice" for i in wrong.nonzero()[:8].tolist()]


def wrong_form(name: str, actual: Tensor, dtype: torch.dtype, shape: Shape) -> list[str]:
    found = (actual.dtype, tuple(actual.shape))
    return [] if found == (dtype, shape) else [f"{name} is {found}, not {(dtype, shape)}"]


def wrong_strides(name: str, actual: Tensor, stride: Shape) -> list[str]:
    wrong = any(n > 1 and actual.stride(i) != stride[i] for i, n in enumerate(actual.shape))
    return [f"{name} has the strides {actual.stride()}, not {stride}"] if wrong else []


def stray_writes(name: str, view: Tensor, around: float) -> list[str]:
    memory = view.new_empty(0).set_(view.untyped_storage()).to("cpu", torch.float64, copy=True)
    memory.as_strided(view.shape, view.stride(), view.storage_offset()).fill_(around)
    return wrong_values(f"outside {name}, its storage", memory, around, 0)


def ranks_differ(name: str, actual: Tensor, group: Any) -> list[str]:
    everyone: list[Any] = [None] * group.size()
    torch.distributed.all_gather_object(everyone, actual.cpu().double(), group)
    return wrong_values(f"against the first rank's, {name}", actual, everyone[0], 0)


def unpacked(codes: Tensor, meanings: list[float]) -> Tensor:
    """Each byte holds two codes, the first in its low bits."""
    pairs = torch.stack([codes.cpu() & 15, codes.cpu() >> 4], -1)
    return torch.tensor(meanings)[pairs.flatten(-2).long()]
