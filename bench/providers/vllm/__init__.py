"""`vllm`: adapters that call vLLM's own kernels, layers and communicators."""

from bench.providers.vllm import async_tp, attention, collectives, layer, matmul, norm, quant  # noqa: F401
