"""The built-in providers. A library is imported only inside a rank."""

from bench.providers import (  # noqa: F401
    aiter,
    async_tp,
    flashinfer,
    portable,
    pytorch,
    sglang,
    symm_mem,
    vllm,
    xla,
)
