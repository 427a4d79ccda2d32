"""The ops. Each file is one contract: inputs, an fp64 oracle and a derived bound."""

from bench.ops import (  # noqa: F401
    all_gather,
    all_gather_matmul,
    all_reduce,
    gated_rms_norm,
    group_quant,
    matmul_reduce_scatter,
    reduce_scatter,
)
from bench.ops.contract import OPS, Argument, Expected, Op, Problem

__all__ = ["OPS", "Argument", "Expected", "Op", "Problem"]
