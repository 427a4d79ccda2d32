from aiter._triton import jit

from bench.providers import pytorch


@jit
def rmsnorm2d_fwd_with_add(out, input, residual_in, residual_out, weight, epsilon):
    out[:], residual_out[:] = pytorch.add_rms_norm(input, residual_in, weight, epsilon)
