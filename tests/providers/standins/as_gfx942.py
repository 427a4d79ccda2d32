"""A plug-in that lets the ROCm adapters run on a CPU, held to gfx942's FP8 format."""

from dataclasses import replace

from bench.platforms import base
from bench.providers import symm_mem
from bench.registry import PROVIDERS

for key, each in PROVIDERS.items():
    if each.name.startswith(("aiter", "vllm")):
        PROVIDERS[key] = replace(each, platforms=None)
if hasattr(base, "_current"):
    base.current().hardware.departures.update(fp8_dtype="float8_e4m3fnuz", fp8_max=240.0)
    vars(base.current().hardware)["arch"] = "gfx942"
symm_mem.enable = lambda group: None
