import torch


def rocm_unquantized_gemm_impl(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    return torch.nn.functional.linear(x, weight, bias)


_op = torch.library.custom_op(
    "vllm::rocm_unquantized_gemm", rocm_unquantized_gemm_impl, mutates_args=()
)
_op.register_fake(lambda x, weight, bias=None: x.new_empty(x.shape[0], weight.shape[0]))
