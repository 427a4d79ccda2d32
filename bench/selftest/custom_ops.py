"""The custom ops behind `compiler`: one honest, and each other with one lie."""

from collections.abc import Callable

import torch
from torch import Tensor

from bench.selftest.parts import CORRECT

Pair = tuple[Tensor, Tensor]
Signature = Callable[[Tensor, int, torch.dtype], Pair]


def _real(x: Tensor, group_size: int, fp8: torch.dtype) -> Pair:
    codes, scales = CORRECT["group_quant"](x, group_size)
    return x.new_empty(x.shape, dtype=fp8).copy_(codes), scales.new_empty(scales.shape).copy_(
        scales
    )


def _fake(x: Tensor, group_size: int, fp8: torch.dtype) -> Pair:
    shape = (*x.shape[:-1], (x.shape[-1] + group_size - 1) // group_size)
    return x.new_empty(x.shape, dtype=fp8), x.new_empty(shape, dtype=torch.float32)


def _mutating(x: Tensor, group_size: int, fp8: torch.dtype) -> Pair:
    result = _real(x, group_size, fp8)
    x.abs_()
    return result


def _define(name: str, fake: Signature = _fake, real: Signature = _real) -> None:
    torch.library.custom_op(f"selftest::{name}", real, mutates_args=()).register_fake(fake)


_define("honest")
_define("hidden_mutation", real=_mutating)
_define("fake_dtype", lambda x, size, fp8: _fake(x, size, torch.float16))
_define(
    "fake_strides", lambda x, size, fp8: (torch.empty_like(x, dtype=fp8), _fake(x, size, fp8)[1])
)
_define(
    "fake_floors_groups",
    lambda x, size, fp8: (
        _fake(x, size, fp8)[0],
        _fake(x[..., : x.shape[-1] // size * size], size, fp8)[1],
    ),
)
_define("pins_size", lambda x, size, fp8: _fake(x.new_empty([int(n) for n in x.shape]), size, fp8))
