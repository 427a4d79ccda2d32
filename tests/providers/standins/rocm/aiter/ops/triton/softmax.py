from aiter._triton import jit


@jit
def softmax(x):
    return x.softmax(-1)
