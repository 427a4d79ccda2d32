"""The ops. Each file is one contract: inputs, an fp64 oracle and a derived bound."""

from bench.ops import (  # noqa: F401
    add_rms_norm,
    all_gather,
    all_gather_matmul,
    all_reduce,
    all_to_all,
    block_scaled_matmul,
    cache_write,
    gated_rms_norm,
    group_quant,
    matmul_reduce_scatter,
    paged_attention,
    reduce_scatter,
    rotary_embedding,
    silu_and_mul,
    token_quant,
    topk_softmax,
)
from bench.ops.checks import Exact, Expected, OneOf, Unchanged
from bench.ops.contract import OPS, Argument, Op
from bench.ops.formats import FLOAT32
from bench.ops.parameters import Flag, Integer, Real, Tuple, Word
from bench.ops.problem import Problem
from bench.ops.tensors import ROWS, Dim, Index, Input, Offsets, Output, State, Weight

__all__ = [
    "FLOAT32",
    "OPS",
    "ROWS",
    "Argument",
    "Dim",
    "Exact",
    "Expected",
    "Flag",
    "Index",
    "Input",
    "Integer",
    "Offsets",
    "OneOf",
    "Op",
    "Output",
    "Problem",
    "Real",
    "State",
    "Tuple",
    "Unchanged",
    "Weight",
    "Word",
]
