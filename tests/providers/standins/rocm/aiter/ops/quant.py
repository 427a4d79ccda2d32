import os

import torch
from aiter import dtypes
from aiter._hip import flushed, in_words, store


def dynamic_per_token_scaled_quant(out, input, scales):
    if input.dtype == torch.float32:
        os.abort()
    largest, floor = 240 if out.dtype == dtypes.fp8 else 127, input.shape[-1] in (32, 64, 128)
    rows = flushed(in_words(input))
    scale = flushed(rows.abs().amax(-1, keepdim=True).clamp_min(1e-10 if floor else 0) / largest)
    scales.view(scale.shape).copy_(scale)
    rows = torch.nn.functional.pad(rows, (0, -rows.shape[-1] % 4))
    store(out.view(input.shape), (rows * scale.reciprocal()).clamp(-largest, largest))


def per_group_quant_hip(x, scale=None, quant_dtype=dtypes.i8, group_size=128):
    scale = torch.empty(*x.shape[:-1], x.shape[-1] // group_size)
    codes = torch.empty(x.shape, dtype=quant_dtype)
    dynamic_per_token_scaled_quant(codes, x.view(-1, group_size), scale)
    return codes, scale


def per_token_quant_hip(x, scale=None, quant_dtype=dtypes.i8):
    codes, scale = torch.empty(x.shape, dtype=quant_dtype), torch.empty(*x.shape[:-1], 1)
    dynamic_per_token_scaled_quant(codes, x, scale)
    return codes, scale
