"""The built-in providers. A library is imported only inside a rank."""

from bench.providers import (  # noqa: F401
    aiter,
    aiter_layer,
    async_tp,
    portable,
    pytorch,
    pytorch_layer,
    symm_mem,
    vllm,
    xla,
)
