"""torch.library.opcheck, on each custom op that a call dispatches."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from bench.model.errors import ContractError, Unsupported
from bench.model.results import Kind
from bench.runner.messages import Phase
from bench.runner.rank.modes.base import Call, Mode

_PYTORCH_OWN = {"aten", "prim", "prims", "profiler", "c10d", "_c10d_functional"}


def _allclose(
    first: torch.Tensor,
    second: torch.Tensor,
    *args: Any,
    _real: Any = torch.allclose,
    **kwargs: Any,
) -> Any:
    """The schema test compares arguments with allclose, which has no FP8 kernel."""
    if first.is_floating_point() and first.element_size() == 1:
        first, second = first.float(), second.float()
    return _real(first, second, *args, **kwargs)


_assert_close = partial(torch.testing.assert_close, equal_nan=True)
"""An op may make NaN of the inputs that we draw, whether it is traced or not."""


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.numel():  # From the strides of an empty view, opcheck derives a negative size.
        return tensor.new_empty(tensor.shape)
    overlapping = 0 in tensor.stride()
    blank = tensor.new_empty_strided(tensor.shape, tensor.stride())
    return tensor.clone() if overlapping else blank.copy_(tensor)


class _CustomOps(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: dict[Any, Any] = {}

    def __torch_dispatch__(
        self, func: Any, types: Iterable[type], args: Iterable[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace not in _PYTORCH_OWN and func not in self.calls:
            self.calls[func] = tree_map_only(torch.Tensor, _copy, (args, kwargs))
        return func(*args, **kwargs)


class Opcheck(Mode):
    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._seen = _CustomOps()

    def __call__(self, size: int) -> Any:
        with self.call.phase(Phase.COMPILATION), self._seen:
            return super().__call__(size)

    def finish(self) -> Mapping[str, str]:
        if not self._seen.calls:
            raise Unsupported("the call dispatches no custom op")
        problems = []
        for op, (args, kwargs) in self._seen.calls.items():
            with (
                self.call.phase(Phase.COMPILATION),
                patch.object(torch, "allclose", _allclose),
                patch.object(torch.testing, "assert_close", _assert_close),
            ):
                outcomes = torch.library.opcheck(op, args, kwargs, raise_exception=False)
            problems += [
                f"{op} {test}: {said}" for test, said in outcomes.items() if said != "SUCCESS"
            ]
        if problems:
            raise ContractError(Kind.OPCHECK, "\n".join(problems))
        return {}
