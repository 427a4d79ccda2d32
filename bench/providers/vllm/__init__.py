"""`vllm`: adapters that call vLLM's own kernels, layers and communicators."""

from bench.providers.vllm import (  # noqa: F401
    activation,
    async_tp,
    attention,
    collectives,
    matmul,
    norm,
    quant,
    rotary,
    routing,
)
