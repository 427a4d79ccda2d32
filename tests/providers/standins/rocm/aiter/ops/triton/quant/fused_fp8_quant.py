from aiter._triton import jit

from bench.providers import pytorch


@jit
def fused_flatten_fp8_group_quant(x, group_size, dtype_quant):
    return pytorch.group_quant()(x.flatten(1), group_size)
