"""`flashinfer`: FlashInfer's kernels. It builds each one on first use."""

from bench.providers.flashinfer import (  # noqa: F401
    activation,
    attention,
    collectives,
    matmul,
    norm,
    quant,
    rotary,
)
