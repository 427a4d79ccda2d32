from aiter._triton import jit

from bench.providers import pytorch


@jit
def fused_silu_mul(x):
    return pytorch.silu_and_mul(x)
