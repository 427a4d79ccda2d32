"""A plug-in that plans the `aiter.triton` providers on CUDA."""

from dataclasses import replace

from bench.registry import PROVIDERS

for key, each in PROVIDERS.items():
    if each.name == "aiter.triton":
        PROVIDERS[key] = replace(each, platforms=("cuda",))
