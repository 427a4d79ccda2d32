import torch
from aiter._hip import flushed

from bench.providers.pytorch import rotate


def rope_cached_positions_2c_fwd_impl(heads, angles, neox):
    turned = rotate(flushed(heads).flatten(-2), flushed(angles), heads.shape[-1], neox)
    heads.copy_(flushed(turned).view(heads.shape))


def rope_cached_positions_2c_fwd_inplace(
    input_x, input_y, cos, sin, positions, rotate_style, reuse_freqs_front_part, nope_first
):
    assert reuse_freqs_front_part and not nope_first
    angles = torch.cat([cos, sin], -1)[:, 0, 0][positions]
    for heads in (input_x, input_y):
        rope_cached_positions_2c_fwd_impl(heads, angles, rotate_style == 0)
