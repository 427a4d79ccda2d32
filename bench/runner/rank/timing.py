"""Times a case that was right, and sets the time against ceilings measured on the same device."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves

from bench.inputs.oracle import Payload
from bench.inputs.payloads import draw_payload
from bench.model.cases import Case
from bench.model.departures import Departures
from bench.model.results import Kind
from bench.ops import OPS
from bench.platforms import Platform
from bench.registry import Provider
from bench.runner.outcomes import Outcome, raised
from bench.runner.rank import modes
from bench.runner.rank.arguments import allocate, own_values
from bench.runner.rank.context import Rank
from bench.runner.rank.destinations import destinations
from bench.runner.rank.interference import Interference
from bench.runner.rank.modes.base import bind
from bench.runner.rank.modes.graph import record
from bench.runner.rank.modes.witness import Witness

ROTATION_BYTES = 768 << 20
"""Three times the largest last-level cache in use, MI300's."""
MOST_INPUT_SETS = 1024
SAMPLES = 15


def time_case(rank: Rank, case: Case, provider: Provider) -> Outcome:
    if rank.platform.shares_device:
        return Outcome("passed", observed={"speed": "not measured: the ranks share a device"})
    try:
        return Outcome("passed", speed=_measure(rank, case, provider))
    except Exception as error:
        return raised(error, Kind.EXCEPTION)
    finally:
        rank.platform.release_memory()


def _measure(rank: Rank, case: Case, provider: Provider) -> dict[str, float]:
    op, platform = OPS[case.op], rank.platform
    first = _inputs(rank, case, provider)
    input_bytes = sum(tensor.nbytes for tensor in first)
    count = min(max(2, -(-ROTATION_BYTES // input_bytes)), MOST_INPUT_SETS)
    sets = [first, *([tensor.clone() for tensor in first] for _ in range(count - 1))]
    group = rank.group(case) if op.distributed else None
    with rank.state.of_provider():
        function = bind(provider, case, first, group)
        call = modes.Call(
            provider, platform, function, sets.__getitem__, [0], rank.phase, Witness(None)
        )
        launch = modes.BY_NAME[case.mode](call).warmed()
        returned = [each for each in tree_leaves(launch(*first)) if each is not None]
        moved = input_bytes + (0 if provider.out else sum(each.nbytes for each in returned))
        speed = _time_calls(platform, case, provider, launch, sets)
    seconds = speed["us"] / 1e6

    dtype = first[0].dtype
    if flops := op.flops(case.sample, case.group_size):
        name, rate, ceiling = (
            "tflop_s",
            flops / seconds / 1e12,
            _matmul_rate(platform, dtype) / 1e12,
        )
    elif op.only_communicates:
        bus_bytes = first[0].nbytes * op.bus_share(case.group_size)
        name, rate, ceiling = "bus_gb_s", bus_bytes / seconds / 1e9, _link_rate(platform) / 1e9
    else:
        name, rate, ceiling = "gb_s", moved / seconds / 1e9, copy_rate(platform) / 1e9
    speed |= {name: rate, "ceiling": ceiling, "share": rate / ceiling}
    return {key: float(f"{value:.4g}") for key, value in speed.items()}


def _time_calls(
    platform: Platform,
    case: Case,
    provider: Provider,
    launch: Callable[..., Any],
    sets: list[list[torch.Tensor]],
) -> dict[str, float]:
    def rotate() -> list[Any]:
        return [launch(*tensors) for tensors in sets]  # Kept, so that the outputs rotate too.

    speed = {}
    work: Callable[[], object] = rotate
    if platform.is_gpu:
        speed["call_overhead_us"] = _enqueue_seconds(platform, launch, sets) * 1e6
    if platform.has_graphs and ("graph" in provider.modes or case.mode == "compile"):
        work = record(provider, [rotate])[0].graph.replay
    interference = Interference()
    low, seconds, high = (each / len(sets) for each in _quartiles(platform, work))
    if work is rotate:  # A replay does not wait for the host.
        speed["interference"] = interference.share()
    return speed | {"us": seconds * 1e6, "spread": (high - low) / seconds}


def _inputs(rank: Rank, case: Case, provider: Provider) -> list[torch.Tensor]:
    departures = Departures(**rank.departures(provider, case.dtype))
    everyone = draw_payload(case, case.sample, "timing", rank.platform.accelerator)
    dense, number = replace(case.sample, layouts={}), rank.number % case.group_size
    own = own_values(rank.platform, everyone, number, departures)
    payload = Payload(dense, everyone, own)
    outs = destinations(case, payload, number, departures) if provider.out else {}
    own |= {name: out.dirty(0, torch.device("cpu")) for name, out in outs.items()}
    arguments = allocate(rank.platform, case, dense, own, outs)
    for name, placed in arguments.items():
        placed.write(own[name])
    rank.platform.synchronize()
    return [placed.tensor.clone() for placed in arguments.values()]


def _quartiles(platform: Platform, work: Callable[[], object]) -> Sequence[float]:
    work()
    samples = SAMPLES if platform.is_gpu else 5
    return statistics.quantiles(
        [platform.seconds(work) for _ in range(samples)], n=4, method="inclusive"
    )


def _enqueue_seconds(
    platform: Platform, launch: Callable[..., Any], sets: list[list[torch.Tensor]]
) -> float:
    """The host's time in an eager call, while the device's queue has room."""
    times = []
    for number in range(2 * SAMPLES):
        platform.synchronize()
        began = time.perf_counter()
        launch(*sets[number % len(sets)])
        times.append(time.perf_counter() - began)
    return statistics.median(times)


@cache
def copy_rate(platform: Platform) -> float:
    """Bytes read plus bytes written, per second."""
    size = 1 << 31 if platform.is_gpu else 1 << 28
    source = torch.full((size // 4,), 1.7, device=platform.device)
    copy = torch.empty_like(source)
    return 2 * size / _quartiles(platform, lambda: copy.copy_(source))[1]


@cache
def _matmul_rate(platform: Platform, dtype: torch.dtype) -> float:
    side = 8192 if platform.is_gpu else 1024
    matrix = torch.randn(side, side, device=platform.device)
    if dtype.itemsize > 1 or platform.is_gpu:  # A CPU multiplies FP8 as float32.
        matrix = matrix.to(dtype)
    multiply = partial(torch.mm, matrix, matrix)
    if matrix.itemsize == 1:
        one = torch.ones((), device=platform.device)
        multiply = partial(torch._scaled_mm, matrix, matrix.T, one, one, out_dtype=torch.bfloat16)
    return 2 * side**3 / _quartiles(platform, multiply)[1]


@cache
def _link_rate(platform: Platform) -> float:
    """What one rank receives per second while each sends to the next."""
    size, rank, ranks = 1 << 27, dist.get_rank(), dist.get_world_size()
    sent, received = torch.ones(2, size, dtype=torch.uint8, device=platform.device)

    def pass_on() -> None:
        transfers = [
            dist.P2POp(dist.isend, sent, (rank + 1) % ranks),
            dist.P2POp(dist.irecv, received, (rank - 1) % ranks),
        ]
        for request in dist.batch_isend_irecv(transfers):
            request.wait()

    return size / _quartiles(platform, pass_on)[1]
