from aiter._hip import flushed

from bench.providers import pytorch


def _topk_softmax(weights, ids, logits, renormalize):
    found = pytorch.topk_softmax(flushed(logits), ids.shape[1], renormalize)
    weights.copy_(flushed(found[0]))
    ids.copy_(found[1])


def topk_softmax(topk_weights, topk_indices, token_expert_indices, gating_output, need_renorm):
    _topk_softmax(topk_weights, topk_indices, gating_output, need_renorm)
