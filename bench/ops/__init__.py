"""The ops. Each file is one contract: inputs, an fp64 oracle and a derived bound."""

from bench.ops import (  # noqa: F401
    add_rms_norm,
    all_gather,
    all_gather_matmul,
    all_reduce,
    all_to_all,
    block_scaled_matmul,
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
from bench.ops.contract import OPS, Argument, Expected, Op, Problem
from bench.ops.formats import FLOAT32

__all__ = ["FLOAT32", "OPS", "Argument", "Expected", "Op", "Problem"]
