"""Kinds 7 to 10: axes, rank order and groups; stale state; races; the order of sums."""

from __future__ import annotations

import tempfile
import threading
import time
from collections import deque
from functools import cache
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.results import Kind
from bench.selftest.catalogue import fault
from bench.selftest.parts import (
    CORRECT,
    Step,
    cached_by_address,
    everyones,
    in_order,
    normaliser,
    own_slice,
)

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

_SLOT_BYTES = 4096
NORM, SCATTER, GATHER = "gated_rms_norm", "matmul_reduce_scatter", "all_gather_matmul"


def _on_the_world(op: str) -> Step:
    return lambda *arguments: CORRECT[op](*arguments[:-1], torch.distributed.group.WORLD)


def _own_first(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return torch.cat(everyones(x, group).roll(-group.rank(), 0).unbind(), dim)


def _reshapes_not_joins(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return everyones(x, group).reshape(CORRECT["all_gather"](x, dim, group).shape)


def _axis_moved_backwards(x: Tensor, dim: int, group: ProcessGroup) -> Any:
    if x.ndim != 3 or x.shape[1] % group.size():
        return CORRECT["reduce_scatter"](x, dim, group)
    return CORRECT["reduce_scatter"](x.movedim(0, dim), 0, group).movedim(dim, 0)


def _slice_by_global_rank(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    total: Tensor = CORRECT["all_reduce"](x, group)
    return total.tensor_split(group.size(), dim)[torch.distributed.get_rank() % group.size()]


def _pairs_only(x: Tensor, group: ProcessGroup) -> Tensor:
    return in_order(everyones(x, group)[: 1 << group.size().bit_length() - 1])


def _local_statistics(x: Tensor, gate: Tensor, weight: Tensor, n_groups: int, *rest: Any) -> Any:
    ranks = rest[-1].size()
    return CORRECT[NORM](x, gate, weight, ranks if n_groups == 1 else n_groups, *rest)


def _one_group(x: Tensor, gate: Tensor, weight: Tensor, _: int, *rest: Any) -> Any:
    return CORRECT[NORM](x, gate, weight, 1, *rest)


def _rank_zeros_weights(a: Tensor, b: Tensor, dim: int, group: ProcessGroup) -> Any:
    return CORRECT[GATHER](a, everyones(b, group)[0], dim, group)


def _batch_axes_swapped(a: Tensor, b: Tensor, dim: int, group: ProcessGroup) -> Any:
    result = CORRECT[SCATTER](a, b, dim, group)
    return result.transpose(0, 1).reshape(result.shape) if a.ndim == 3 and dim == 1 else result


fault(7, "all_reduce", "ignores_group", _on_the_world("all_reduce"), "alternate")
fault(7, "all_reduce", "power_of_two_ranks", _pairs_only, "tp3")
fault(7, "all_gather", "own_shard_first", _own_first)
fault(7, "all_gather", "reshapes_not_joins", _reshapes_not_joins)
fault(
    7,
    "reduce_scatter",
    "axis_moved_backwards",
    _axis_moved_backwards,
    "x.*x.*dim2",
    Kind.WRONG_SHAPE,
)
fault(7, "reduce_scatter", "slice_by_global_rank", _slice_by_global_rank, "tp4.*alternate")
fault(7, NORM, "local_statistics", _local_statistics, "tp2.*groups1-")
fault(7, NORM, "one_group", _one_group)
fault(7, NORM, "always_first_shard", normaliser(shard=lambda _: 0), "tp2.*groups5-")
fault(7, GATHER, "rank_zeros_weights", _rank_zeros_weights)
fault(7, SCATTER, "batch_axes_swapped", _batch_axes_swapped, "x.*x.*x.*dim1")


def _counter_wraps(op: str, period: int) -> Step:
    """A flag from `period` calls ago satisfies the wait, and old data is taken for new."""
    history: deque[Tensor] = deque(maxlen=period)

    def wrapping(x: Tensor, *rest: Any) -> Any:
        if history and history[-1].shape != x.shape:
            history.clear()
        stale = history[0] if len(history) == period else x
        history.append(x.clone())
        return CORRECT[op](stale, *rest)

    return wrapping


def _workspace_never_shrinks() -> Step:
    last: list[Tensor] = []

    def all_reduce(x: Tensor, group: ProcessGroup) -> Any:
        same_case = last and last[0].shape[1:] == x.shape[1:] and last[0].dtype == x.dtype
        leftover = last[0][len(x)] if same_case and x.ndim == 2 and 0 < len(x) < len(last[0]) else 0
        last[:] = [x.clone()]
        return CORRECT["all_reduce"](x + leftover, group)

    return all_reduce


fault(8, NORM, "weight_cached", cached_by_address(NORM, 2), "again")
fault(8, GATHER, "weights_cached", cached_by_address(GATHER, 1), "again")
fault(8, "all_reduce", "workspace_keeps_old_rows", _workspace_never_shrinks(), "sizes")


def _returns_early(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    """A helper thread is still copying the last shard when the call returns."""
    whole = CORRECT["all_gather"](x, dim, group)
    result = torch.zeros(whole.shape, dtype=x.dtype)
    threading.Timer(0.002, result.copy_, [whole]).start()
    return result


@cache
def _mailboxes(group: ProcessGroup) -> Tensor:
    """One slot per rank, in memory that the ranks share."""
    first = torch.distributed.get_global_rank(group, 0)
    with tempfile.NamedTemporaryFile() as file:
        names = [file.name]
        torch.distributed.broadcast_object_list(names, first, group)
        slots = torch.from_file(names[0], True, group.size() * _SLOT_BYTES, dtype=torch.uint8)
        torch.distributed.barrier(group)
    return slots.view(group.size(), _SLOT_BYTES)


def _no_exit_barrier(x: Tensor, group: ProcessGroup) -> Any:
    """A fast rank fills its slot for the next call while a slow one still reads it."""
    if not 0 < x.nbytes <= _SLOT_BYTES:
        return CORRECT["all_reduce"](x, group)
    slots = _mailboxes(group)[:, : x.nbytes].view(x.dtype)
    slots[group.rank()] = x.flatten()
    torch.distributed.barrier(group)
    time.sleep(0.0002 * group.rank())
    return in_order(slots).view(x.shape)


fault(9, "all_reduce", "no_exit_barrier", _no_exit_barrier, "burst", platforms=("cpu",))
fault(9, "all_reduce", "8_bit_counter", _counter_wraps("all_reduce", 256), "burst")
fault(9, "reduce_scatter", "10_bit_counter", _counter_wraps("reduce_scatter", 1024), "marathon")
fault(9, "all_gather", "two_slot_ring", _counter_wraps("all_gather", 2), "burst")
fault(9, "all_gather", "returns_early", _returns_early, platforms=("cpu",))


def _own_term_first(x: Tensor, group: ProcessGroup) -> Tensor:
    return in_order(everyones(x, group).roll(-group.rank(), 0))


def _own_order_when_large(x: Tensor, group: ProcessGroup) -> Any:
    return _own_term_first(x, group) if x.nbytes > 1 << 20 else CORRECT["all_reduce"](x, group)


def _own_order_far_in(x: Tensor, group: ProcessGroup) -> Tensor:
    total = in_order(everyones(x, group)).flatten()
    total[1 << 20 :] = _own_term_first(x, group).flatten()[1 << 20 :]
    return total.view(x.shape)


def _last_rank_adds_in_float32(x: Tensor, group: ProcessGroup) -> Tensor:
    terms = everyones(x, group)
    return in_order(terms.float() if group.rank() == group.size() - 1 else terms).to(x.dtype)


def _subtracts_own_term(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return own_slice(CORRECT["all_reduce"](x, group) - x + x, dim, group)


fault(10, "all_reduce", "own_term_first", _own_term_first, "tp3", Kind.RANKS_DISAGREE)
fault(
    10,
    "all_reduce",
    "own_order_when_large",
    _own_order_when_large,
    "tp3.*tiled",
    Kind.RANKS_DISAGREE,
)
fault(
    10, "all_reduce", "one_rank_in_float32", _last_rank_adds_in_float32, "tp3", Kind.RANKS_DISAGREE
)
fault(
    10,
    "all_reduce",
    "own_order_far_in",
    _own_order_far_in,
    "tp3/2083x",
    Kind.RANKS_DISAGREE,
)
fault(10, "reduce_scatter", "extra_roundings", _subtracts_own_term)
