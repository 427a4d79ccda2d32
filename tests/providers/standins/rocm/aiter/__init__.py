"""AITER as its source says that it behaves on gfx942, on a CPU."""

from types import SimpleNamespace

import torch

dtypes = SimpleNamespace(fp8=torch.float8_e4m3fnuz, i8=torch.int8, fp32=torch.float32)
