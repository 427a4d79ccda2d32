"""How a provider is called."""

from bench.runner.rank.modes.base import Call, Mode
from bench.runner.rank.modes.compiled import Compile, CompileDynamic, ReduceOverhead
from bench.runner.rank.modes.graph import Graph
from bench.runner.rank.modes.opcheck import Opcheck

__all__ = ["BY_NAME", "Call", "Mode"]

BY_NAME: dict[str, type[Mode]] = {
    "eager": Mode,
    "compile": Compile,
    "compile-dynamic": CompileDynamic,
    "reduce-overhead": ReduceOverhead,
    "graph": Graph,
    "opcheck": Opcheck,
}
