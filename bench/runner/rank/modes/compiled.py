"""torch.compile: static, dynamic, and with graph replay."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import torch

from bench.model.errors import ContractError, Unsupported
from bench.model.results import Kind
from bench.registry import Rewrite
from bench.runner.messages import Phase
from bench.runner.rank.modes.base import Call, Mode


def _every_op(graph: torch.fx.Graph) -> Iterator[str]:
    """Also those in subgraphs, and those that a higher-order op takes as an argument."""
    modules = graph.owning_module.modules() if graph.owning_module else ()
    for each in {graph, *(m.graph for m in modules if isinstance(m, torch.fx.GraphModule))}:
        for node in each.nodes:
            wrapped = (arg for arg in node.args if isinstance(arg, torch._ops.OpOverload))
            yield from map(str, (node.target, *wrapped))


class Compile(Mode):
    settings: ClassVar[dict[str, Any]] = {"dynamic": False}

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._compiled_sizes: set[int] = set()
        self._ops: dict[str, set[str]] = {"before": set(), "after": set()}
        with call.phase(Phase.COMPILATION):
            import torch._dynamo
            import torch._inductor.config

            # A warm rank would reach the recompile limit, and then run eagerly in silence.
            torch._dynamo.reset()
            self._counters = torch._dynamo.utils.counters
            self._counters.clear()
            self._compiled = torch.compile(
                call.function,
                fullgraph=True,
                backend=call.platform.compile_backend,
                **self.settings,
            )

    def _options(self, rewrite: Rewrite | None, seen: set[str]) -> dict[str, Any]:
        """Inductor's settings, with passes that note the ops of the graph."""
        options = {}
        if self.call.witness.reads_graphs:
            options["pre_grad_custom_pass"] = lambda graph: seen.update(_every_op(graph))
        elif rewrite is None:
            return {}
        if rewrite:
            options |= rewrite.inductor_options(self.call.tensors(self.call.sizes[0])[0].dtype)
        vendor_pass = options.pop("post_grad_custom_post_pass", None)

        def note_later_stage(graph: torch.fx.Graph) -> None:
            if seen:  # A Triton op is gone by now, so this alone would prove nothing.
                seen.update(_every_op(graph))

        def before(graph: torch.fx.Graph) -> None:
            self._ops["before"].update(str(node.target) for node in graph.nodes)
            note_later_stage(graph)

        def after(graph: torch.fx.Graph) -> None:
            if vendor_pass:
                vendor_pass(graph)
            self._ops["after"].update(str(node.target) for node in graph.nodes)
            note_later_stage(graph)

        return options | {"post_grad_custom_pre_pass": before, "post_grad_custom_post_pass": after}

    def __call__(self, size: int) -> Any:
        if size in self._compiled_sizes:
            return self._compiled(*self.call.tensors(size))
        seen: set[str] = set()
        with (
            self.call.phase(Phase.COMPILATION),
            torch._inductor.config.patch(self._options(self.call.provider.rewrite, seen)),
        ):
            returned = self._compiled(*self.call.tensors(size))
        if seen and self.call.witness.reads_graphs:
            self.call.witness.read_graph(seen)
        elif not self._compiled_sizes:  # A later size may reuse a graph that has been read.
            self.call.witness.miss_calls()
        self._compiled_sizes.add(size)
        return returned

    def warmed(self) -> Callable[..., Any]:
        super().warmed()
        return self._compiled

    def finish(self) -> Mapping[str, str]:
        rewrite = self.call.provider.rewrite
        if rewrite is None:
            return {}

        def holds(stage: str, op: str) -> bool:
            return any(name.startswith(op) for name in self._ops[stage])

        if not holds("before", rewrite.collective):
            problem = f"{rewrite.collective} was not in the graph before the pass"
        elif not rewrite.expected and holds("after", rewrite.fused):
            problem = f"a pattern that must be left alone was rewritten to {rewrite.fused}"
        elif rewrite.expected and not holds("after", rewrite.fused):
            problem = f"the pass did not rewrite {rewrite.collective} to {rewrite.fused}"
        elif rewrite.expected and holds("after", rewrite.collective):
            problem = f"{rewrite.collective} is still in the graph beside {rewrite.fused}"
        else:
            return {
                "rewrite": f"{rewrite.collective} -> {rewrite.fused}"
                if rewrite.expected
                else "none"
            }
        raise ContractError(Kind.REWRITE, problem)


class CompileDynamic(Compile):
    """The number of rows is symbolic, as the number of tokens is in a served model."""

    settings: ClassVar[dict[str, Any]] = {"dynamic": None}

    def __call__(self, size: int) -> Any:
        for tensor, axes in zip(self.call.tensors(size), self.call.growing, strict=True):
            for axis in axes:
                torch._dynamo.maybe_mark_dynamic(tensor, axis)
        return super().__call__(size)

    def finish(self) -> Mapping[str, str]:
        graphs, sizes = self._counters["stats"]["unique_graphs"], len(self.call.sizes)
        if graphs >= sizes > 1:
            raise ContractError(
                Kind.RECOMPILE, f"{sizes} sizes took {graphs} graphs: the size is pinned"
            )
        return {**super().finish(), "dynamic graphs": f"{graphs} for {sizes} sizes"}


class ReduceOverhead(Compile):
    settings: ClassVar[dict[str, Any]] = {"dynamic": False, "mode": "reduce-overhead"}
    reuses_results = True

    def prepare(self, size: int) -> None:
        torch.compiler.cudagraph_mark_step_begin()

    def finish(self) -> Mapping[str, str]:
        if self._counters["inductor"]["cudagraph_skips"]:
            raise Unsupported("Inductor declined to record a graph, so nothing was replayed")
        return super().finish()
