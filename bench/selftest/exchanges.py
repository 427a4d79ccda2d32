"""Planted faults and correct variants of the collectives that only copy."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.results import Kind
from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import (
    CORRECT,
    Part,
    after,
    as_if_dense,
    before,
    beyond,
    counter_wraps,
    everyones,
    flushing,
    lose_tail,
)

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

EXCHANGE = "all_to_all"


def _own_first(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return torch.cat(everyones(x, group).roll(-group.rank(), 0).unbind(), dim)


def _reshapes_not_joins(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return everyones(x, group).reshape(CORRECT["all_gather"](x, dim, group).shape)


def _returns_early(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    """A helper thread is still copying the last shard when the call returns."""
    whole = CORRECT["all_gather"](x, dim, group)
    result = torch.zeros(whole.shape, dtype=x.dtype)
    threading.Timer(0.002, result.copy_, [whole]).start()
    return result


fault(2, "all_gather", "loses_sign_of_zero", before("all_gather", lambda x: x + 0), "zeros")
fault(2, "all_gather", "scrubs_nan", before("all_gather", lambda x: x.nan_to_num()), "nonfinite")
fault(2, "all_gather", "copy_flushes", flushing("all_gather"), "subnormal")
fault(
    4,
    "all_gather",
    "buffer_of_1_mib",
    after("all_gather", lose_tail(), lambda x: x.nbytes > 1 << 20),
    "tiled",
)
fault(5, "all_gather", "storage_order", before("all_gather", as_if_dense), r"x\.transposed")
fault(
    6,
    "all_gather",
    "writes_behind_input",
    after("all_gather", lambda _, x, *__: beyond(x, 1).zero_()),
    "",
    Kind.OUT_OF_BOUNDS,
)
fault(7, "all_gather", "own_shard_first", _own_first)
fault(7, "all_gather", "reshapes_not_joins", _reshapes_not_joins)
fault(9, "all_gather", "two_slot_ring", counter_wraps("all_gather", 2), "burst")
fault(9, "all_gather", "returns_early", _returns_early, platforms=("cpu",))


def _by_broadcasts(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    shards = [x.clone(memory_format=torch.contiguous_format) for _ in range(group.size())]
    for source, shard in enumerate(shards):
        torch.distributed.broadcast(shard, group=group, group_src=source)
    return torch.cat(shards, dim)


correct("all_gather", "by_broadcasts", _by_broadcasts)
correct(
    "all_gather",
    "joins_a_stack",
    lambda x, dim, group: torch.cat(everyones(x, group).unbind(), dim),
)


def _runs(change: Part) -> Part:
    """`change(runs, rank)` gets what each rank sent."""

    def all_to_all(x: Tensor, send: list[int], receive: list[int], group: ProcessGroup) -> Any:
        runs = CORRECT[EXCHANGE](x, send, receive, group).split(receive)
        return torch.cat(change(list(runs), group.rank()))

    return all_to_all


def _stops_at_an_empty_run(runs: list[Tensor], _: int) -> list[Tensor]:
    return [run if all(map(len, runs[:n])) else run * 0 for n, run in enumerate(runs)]


def _capped(runs: list[Tensor], _: int) -> list[Tensor]:
    """The buffer for each peer has room for the mean run."""
    room = -(-sum(map(len, runs)) // len(runs))
    return [torch.cat([run[:room], run[room:] * 0]) for run in runs]


def _even_offsets(x: Tensor, send: list[int], *rest: Any) -> Any:
    starts = [min(n * len(x) // len(send), len(x) - count) for n, count in enumerate(send)]
    packed = torch.cat(
        [x[start : start + count] for start, count in zip(starts, send, strict=True)]
    )
    return CORRECT[EXCHANGE](packed, send, *rest)


fault(2, EXCHANGE, "negative_zero_lost", before(EXCHANGE, lambda x: x + 0), "zeros")
fault(2, EXCHANGE, "copy_flushes", flushing(EXCHANGE), "subnormal")
fault(4, EXCHANGE, "stops_at_an_empty_run", _runs(_stops_at_an_empty_run), "routing4")
fault(4, EXCHANGE, "room_for_the_mean_run", _runs(_capped), "routing1")
fault(4, EXCHANGE, "even_offsets", _even_offsets, "routing1")
fault(5, EXCHANGE, "storage_order", before(EXCHANGE, as_if_dense), r"x\.transposed")
fault(7, EXCHANGE, "own_run_first", _runs(lambda runs, rank: runs[rank:] + runs[:rank]), "routing0")


def _gathers_everything(x: Tensor, send: list[int], _: object, group: ProcessGroup) -> Tensor:
    tables = everyones(torch.tensor(send, device=x.device), group).tolist()
    sources = zip(everyones(x, group), tables, strict=True)
    return torch.cat([rows.split(table)[group.rank()] for rows, table in sources])


def _bytes_on_the_wire(x: Tensor, *rest: Any) -> Any:
    raw = x.clone(memory_format=torch.contiguous_format).unsqueeze(-1).view(torch.uint8)
    return CORRECT[EXCHANGE](raw, *rest).view(x.dtype).squeeze(-1)


correct(EXCHANGE, "gathers_everything", _gathers_everything)
correct(EXCHANGE, "bytes_on_the_wire", _bytes_on_the_wire)
