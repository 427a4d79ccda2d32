"""A plug-in that runs the portable kernels on a CPU, under Triton's interpreter."""

import torch

from bench import provider
from bench.providers import portable
from bench.providers.portable import tiles


def round_as_torch_does(values, source, target, _):
    """The interpreter's own conversions do not round to the nearest value."""
    dtypes = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn}
    bits = torch.from_numpy(values.flatten().view("uint8")).view(dtypes[source.name])
    converted = bits.to(dtypes[target.name]).view(torch.uint8).numpy()
    return converted.view(f"uint{target.primitive_bitwidth}").reshape(values.shape)


def setup():
    from triton.runtime import interpreter

    from bench.providers.portable import ops

    interpreter._convert_float = round_as_torch_does
    # The interpreter is too slow for inputs that are really large, or groups that are really wide.
    tiles.SMALL_INPUT, ops.MOST_HELD, ops.HELD_IN_A_LOOP = 1000, 700, 256


interpreted = {"modes": ["eager"], "env": {"TRITON_INTERPRET": "1"}, "setup": setup}
for factory in (portable.group_quant, portable.gated_rms_norm):
    provider(factory.__name__, name="interpreted", factory=True, **interpreted)(factory)
