import torch
from aiter._hip import flushed, in_words, narrowed, store


def silu_and_mul(out, input):
    gate, up = (flushed(in_words(half)) for half in input.chunk(2, -1))
    store(out, narrowed(flushed(torch.nn.functional.silu(gate)) * up, out.dtype))
