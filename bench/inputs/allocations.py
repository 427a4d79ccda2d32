"""A dirty allocator, and guard bands behind the tensors that a provider allocates itself."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.overrides import (
    TorchFunctionMode,
    _get_current_function_mode_stack,
    _pop_mode,
    _push_mode,
)

from bench.numerics.bitwise import Flag, differ

GUARD_BYTES = 4096
LARGEST_BYTES = 1 << 27
DIRT = (0xFF, 0x7B)
"""NaN in every float format, and a large finite number in every float format."""

UNSET = {torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty}
_ZEROED = {torch.zeros, torch.zeros_like, torch.Tensor.new_zeros}


class GuardedAllocations(TorchFunctionMode):
    """While active, `torch.empty` and its kin return dirty memory with a guard band behind it."""

    def __init__(self, device: torch.device, dirt: int) -> None:
        super().__init__()
        self._device, self._dirt = device, dirt
        self._guards: list[tuple[torch.Tensor, torch.Size, torch.Tensor]] = []

    def __exit__(self, *_: object) -> None:
        """The call may have pushed a mode of its own, which stays."""
        stack = [_pop_mode() for _ in _get_current_function_mode_stack()]
        for mode in reversed(stack):
            if mode is not self:
                _push_mode(mode)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Iterable[type],
        args: Iterable[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if torch.compiler.is_compiling() or not (func in UNSET or func in _ZEROED):
            return result
        special = kwargs.keys() & {"out", "pin_memory", "requires_grad"}
        if special or type(result) is not torch.Tensor or result.device != self._device:
            return result
        if torch._C._functorch.is_functorch_wrapped_tensor(result):  # Under vmap it has no storage.
            return result
        size = result.untyped_storage().nbytes()
        if not 0 < size <= LARGEST_BYTES:
            return result
        block = torch.full(
            (size + GUARD_BYTES,), self._dirt, dtype=torch.uint8, device=self._device
        )
        self._guards.append((result, result.shape, block[size:]))
        result.set_(block.untyped_storage(), 0, result.shape, result.stride())
        return result.zero_() if func in _ZEROED else result

    def signs_of_overrun(self) -> list[Flag]:
        """One is raised if there is an `overrun`. Nothing waits for the device."""
        if not (bands := [band for _, band in self._bands()]):
            return []
        untouched = torch.full_like(bands[0], self._dirt)
        return [differ(band, untouched) for band in bands]

    def overrun(self) -> str | None:
        for shape, band in self._bands():
            if count := int((band != self._dirt).sum()):
                return f"wrote {count} bytes past the end of its own tensor of shape {tuple(shape)}"
        return None

    def _bands(self) -> Iterator[tuple[torch.Size, torch.Tensor]]:
        """Behind the tensors that have not been resized."""
        for tensor, shape, band in self._guards:
            if tensor.shape == shape and band.untyped_storage().nbytes() >= GUARD_BYTES:
                yield shape, band


def dirty_free_blocks(sizes: Iterable[int], device: torch.device, dirt: int) -> None:
    """Leave dirt in the free blocks that native code is about to be given."""
    blocks = [
        torch.full((size,), dirt, dtype=torch.uint8, device=device)
        for size in sizes
        if size <= LARGEST_BYTES
    ]
    del blocks
