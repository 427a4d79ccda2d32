"""`xla`: torch-xla's own collectives. `torch` reaches them through torch.distributed."""

from __future__ import annotations

import importlib
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from bench.model.errors import ContractError
from bench.model.results import Kind
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor


@cache
def _model() -> Any:
    return importlib.import_module("torch_xla.core.xla_model")


def _proven(result: Tensor, node: str) -> Tensor:
    """The result is still lazy, so its graph shows what will compute it."""
    if node not in importlib.import_module("torch_xla")._XLAC._get_xla_tensors_text([result]):
        raise ContractError(Kind.FALLBACK, f"the result's graph has no {node}")
    return result


def _among(group: Any) -> dict[str, Any]:
    # With a pinned layout, all_gather becomes a padded all_reduce.
    return {"groups": group._mesh or None, "pin_layout": False}


_xla = partial(
    provider,
    name="xla",
    libraries=("torch_xla",),
    platforms=("neuron", "xla-cpu"),
    modes=("eager",),
    min_ranks=2,
    setup=_model,
)


@_xla("all_reduce")
def all_reduce(x: Tensor, group: Any) -> Tensor:
    return _proven(_model().all_reduce("sum", x, **_among(group)), "xla::cross_replica_sum")


@_xla("all_gather")
def all_gather(x: Tensor, dim: int, group: Any) -> Tensor:
    return _proven(_model().all_gather(x, dim % x.ndim, **_among(group)), "xla::all_gather")


@_xla("reduce_scatter")
def reduce_scatter(x: Tensor, dim: int, group: Any) -> Tensor:
    result = _model().reduce_scatter("sum", x, 1.0, dim % x.ndim, group.size(), **_among(group))
    return _proven(result, "xla::reduce_scatter")
