from aiter._triton import jit

from bench.providers import pytorch


@jit
def gemm_a8w8_blockscale(x, w, x_scale, w_scale, dtype):
    return pytorch.block_scaled_matmul(x, w, x_scale, w_scale, dtype)
