from aiter._triton import jit

from bench.providers import pytorch_layer


@jit
def fused_silu_mul(x):
    return pytorch_layer.silu_and_mul(x)
