import torch
from aiter import dtypes
from aiter.ops.quant import per_group_quant_hip


@torch.library.custom_op("vllm::rocm_aiter_group_fp8_quant", mutates_args=())
def _quant(x: torch.Tensor, group_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    return per_group_quant_hip(x.contiguous(), quant_dtype=dtypes.fp8)  # Always groups of 128.


@_quant.register_fake
def _(x, group_size):
    rows, width = x.shape
    scales = x.new_empty(rows, (width + group_size - 1) // group_size, dtype=torch.float32)
    return x.new_empty(rows, width, dtype=dtypes.fp8), scales


class rocm_aiter_ops:
    @staticmethod
    def group_fp8_quant(input_2d, group_size=128):
        assert group_size == 128
        return _quant(input_2d, group_size)
