"""`sglang`: the kernels of SGLang's package `sglang-kernel`, once named `sgl-kernel`."""

from bench.providers.sglang import (  # noqa: F401
    activation,
    collectives,
    matmul,
    norm,
    quant,
    rotary,
    routing,
)
