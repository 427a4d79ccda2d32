import os

import torch
from aiter import dtypes


def dynamic_per_token_scaled_quant(out, groups, scales):
    if groups.dtype == torch.float32:
        os.abort()
    largest = 240 if out.dtype == dtypes.fp8 else 127
    scale = groups.float().abs().amax(1, keepdim=True).clamp_min(1e-10) * (1 / largest)
    scales.view(-1, 1).copy_(scale)
    out.view(groups.shape).copy_((groups * scale.reciprocal()).clamp(-largest, largest))


def per_group_quant_hip(x, scale=None, quant_dtype=dtypes.i8, group_size=128):
    scale = torch.empty(*x.shape[:-1], x.shape[-1] // group_size)
    codes = torch.empty(x.shape, dtype=quant_dtype)
    dynamic_per_token_scaled_quant(codes, x.view(-1, group_size), scale)
    return codes, scale
