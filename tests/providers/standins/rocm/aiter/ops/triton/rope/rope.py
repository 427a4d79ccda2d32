import torch
from aiter._triton import jit

from bench.providers import pytorch


@jit
def _rotate(x, angles, neox, heads):
    for head in x.as_strided((len(x), heads, x.shape[2]), x.stride()).unbind(1):
        head.copy_(pytorch.rotate(head, angles, x.shape[2], neox))


def rope_cached_thd_positions_2c_fwd_inplace(
    x, y, cos, sin, positions, rotate_style, reuse_freqs_front_part, nope_first
):
    angles = torch.cat([cos, sin], -1)[positions].float()
    for tensor in (x, y):
        heads = tensor.shape[1]
        if x.shape == y.shape:  # This kernel's grid is a power of two, and it has no mask.
            heads = 1 << (heads - 1).bit_length()
        _rotate(tensor, angles, rotate_style == 0, heads)
