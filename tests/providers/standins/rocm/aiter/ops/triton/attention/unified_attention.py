import torch
from aiter._triton import jit

from bench.providers import pytorch


@jit
def _attend(q, k, v, lengths, scale, tables):
    queries, keys, values, past = pytorch.unpaged(q.flatten(1), k, v, tables, lengths)
    weights = (queries @ keys.mT * scale).masked_fill(past, -torch.inf).softmax(-1)
    # It loads the last block whole.
    loaded = lengths + -lengths % k.shape[1]
    unread = torch.arange(values.shape[2])[:, None] >= loaded[:, None, None, None]
    return (weights @ values.masked_fill(unread, 0)).flatten(1, 2)


def unified_attention(q, k, v, out, seqused_k, softmax_scale, block_table, **others):
    out.copy_(_attend(q, k, v, seqused_k, softmax_scale, block_table))
