"""How a provider is called."""

from bench.modes.base import Call, Mode
from bench.modes.compiled import Compile, CompileDynamic, ReduceOverhead
from bench.modes.graph import Graph
from bench.modes.opcheck import Opcheck

__all__ = ["BY_NAME", "Call", "Mode"]

BY_NAME: dict[str, type[Mode]] = {
    "eager": Mode,
    "compile": Compile,
    "compile-dynamic": CompileDynamic,
    "reduce-overhead": ReduceOverhead,
    "graph": Graph,
    "opcheck": Opcheck,
}
