"""`vllm`: adapters that call vLLM's own kernels, layers and communicators."""

from bench.providers.vllm import async_tp, collectives, norm, quant  # noqa: F401
