"""AMD's kernels: `aiter` in HIP, `aiter.triton` in Triton, and `aiter.vllm` through vLLM."""

from bench.providers.aiter import (  # noqa: F401
    activation,
    attention,
    collectives,
    matmul,
    norm,
    quant,
    rotary,
    routing,
)
