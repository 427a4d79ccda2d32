"""Which source of cases stands behind each suite, and on how many ranks it runs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from functools import cache, partial
from itertools import tee
from typing import Protocol, runtime_checkable

from bench.model import neuron
from bench.model.cases import DTYPES, MODES, Case, Cell, Origin
from bench.model.job import MAX_RANKS, Job
from bench.ops import OPS, Op
from bench.planning import shapes, suites
from bench.planning.domains import within_domain
from bench.planning.graph_budget import graphs_per_op
from bench.planning.models.reach import Reach
from bench.registry import Provider

Source = Callable[[Provider, Sequence[int]], Iterable[Case]]
"""A provider's cases on these world sizes."""
Cells = Callable[[Op, Sequence[str], Sequence[int]], Iterable[Cell]]
"""An op's cases for these dtypes and world sizes, whichever provider runs them."""


@runtime_checkable
class HasReach(Protocol):
    """A source that can say what its cases so far cover of the models, and leave out."""

    def reach(self) -> Reach: ...


def source_of(job: Job, suite: str, ops: Collection[str] = ()) -> Source:
    """`ops` are all those of the run, which share its time."""
    if job.shape:
        return _alike_for_all(job, partial(shapes.cells, job), Origin.EXACT)
    if suite == "models":
        from bench.planning.models.suite import ModelCases

        return ModelCases(job, ops)
    if suite == "explore":
        from bench.planning import explore

        return partial(explore.cases, job, explore.planned_draws(job))
    if suite == "perf":
        from bench.planning import perf

        return _alike_for_all(job, partial(perf.cells, job), Origin.EXACT)
    if suite == "full":
        thinned = partial(suites.full_in_few_graphs, graphs_per_op(len(ops)))
        cells = thinned if job.platform == "neuron" else suites.full
        return _alike_for_all(job, cells, Origin.PROBE, into_domain=True)
    return _alike_for_all(job, suites.upstream, Origin.EXACT, into_domain=True)


def _alike_for_all(job: Job, cells: Cells, origin: Origin, into_domain: bool = False) -> Source:
    @cache
    def of_op(op: str, sizes: Sequence[int]) -> Iterator[Cell]:
        """Each provider reads a copy, and cells are made only as far as one reads."""
        return tee(cells(OPS[op], job.dtypes or DTYPES, sizes), 1)[0]

    def of_provider(provider: Provider, sizes: Sequence[int]) -> Iterable[Case]:
        modes = set(job.modes or MODES) & set(provider.modes)
        cases = (
            Case(provider.op, provider.name, dtype, mode, size, sample, origin)
            for dtype, mode, size, sample in copy(of_op(provider.op, tuple(sizes)))
            if mode in modes and dtype in provider.dtypes
        )
        offered = (case for case in cases if case.group_size >= provider.min_ranks)
        return within_domain(offered, provider, sizes) if into_domain else offered

    return of_provider


def world_sizes(job: Job, suite: str, op: Op, devices: int) -> list[int]:
    """`devices` are those of one node."""
    if not op.distributed:
        return [1] if 1 in (job.world_sizes or [1]) else []
    on_cpu, each_node, devices = job.platform.endswith("cpu"), devices, devices * job.nodes
    quick = suite in ("smoke", "upstream")
    usual = [1, 2] if quick else [1, 2, 3, 4, 8]
    if suite == "models":
        usual = [1, 2, 4, 8] if devices > 1 or on_cpu else [1, 2]
    if suite == "perf":
        usual = [1, 2, 4, 8] if devices > 1 and not on_cpu else [1]
        usual = [size for size in usual if size <= devices]
    if job.platform == "neuron":
        usual = list(neuron.rank_counts(job.arch)[: 2 if quick else None])
    most = 4 if on_cpu else max(devices, 4) if job.share_devices else devices
    sizes = [size for size in usual if size <= most]
    if job.nodes > 1 and not (on_cpu and suite == "perf"):
        sizes += _on_all_nodes(job, suite, 2 if on_cpu else each_node, quick)
    return sorted({*(job.world_sizes or job.offered_world_sizes or sizes)})


def _on_all_nodes(job: Job, suite: str, devices: int, quick: bool) -> list[int]:
    """Two ranks on each node communicate both within and between them. Long suites fill them."""
    pair = 2 if devices > 1 or (job.share_devices and suite != "perf") else 1
    room = MAX_RANKS // job.nodes
    return [min(each, room) * job.nodes for each in ([pair] if quick else [pair, devices])]
