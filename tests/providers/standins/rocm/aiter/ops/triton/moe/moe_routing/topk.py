from aiter._triton import jit


@jit
def _topk(x, k, apply_softmax):
    ids = x.topk(k).indices.sort().values
    values = x.gather(1, ids)
    return values.softmax(-1) if apply_softmax else values, ids.short(), None


def topk(x, k, apply_softmax=True):
    return _topk(x, k, apply_softmax)
