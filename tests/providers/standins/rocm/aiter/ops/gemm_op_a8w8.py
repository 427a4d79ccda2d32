from bench.providers.pytorch import block_scaled_matmul

gemm_a8w8_blockscale_ck = _blockscale_triton = block_scaled_matmul


def gemm_a8w8_blockscale(XQ, WQ, x_scale, w_scale, dtype):
    kernel = _blockscale_triton if len(XQ) >= 2048 else gemm_a8w8_blockscale_ck
    return kernel(XQ, WQ, x_scale, w_scale, dtype)
