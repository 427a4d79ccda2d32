"""A plug-in that plans the `aiter.triton` providers on CUDA."""

from dataclasses import replace

from bench import provider
from bench.registry import PROVIDERS

for key, each in PROVIDERS.items():
    if each.name == "aiter.triton":
        PROVIDERS[key] = replace(each, platforms=("cuda",))

# A plug-in must register something. This one is never planned on CUDA.
provider("silu_and_mul", name="aiter-on-nvidia", platforms=("rocm",))(None)
