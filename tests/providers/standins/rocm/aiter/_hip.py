"""How the HIP kernels load, compute and store."""

import torch


def flushed(x):
    """In float32, where subnormals are zero."""
    x = x.float()
    return torch.where(x.abs() < torch.finfo(torch.float32).tiny, x * 0, x)


def narrowed(x, dtype):
    x = flushed(x)
    if dtype == torch.bfloat16:
        x = (x.view(torch.int32) & -(1 << 16)).view(torch.float32)
    return x.to(dtype)


def in_words(x):
    """The view that a kernel has of `x`, whose rows it rounds up to 4 bytes."""
    width = x.shape[-1] + -x.shape[-1] % (4 // x.itemsize)
    return x.as_strided((*x.shape[:-1], width), x.stride())


def store(output, rows):
    """Each row overruns the next, if it is longer. Which write lands last is a race."""
    reach = in_words(output)[..., : rows.shape[-1]]
    width = output.shape[-1]
    output.copy_(rows[..., :width])
    reach[..., width:].copy_(rows[..., width:])
