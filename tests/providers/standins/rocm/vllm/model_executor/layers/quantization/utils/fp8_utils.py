import torch


@torch.library.custom_op("_C::per_token_group_fp8_quant", mutates_args=())
def _kernel(x: torch.Tensor, group_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    groups = x.float().unflatten(-1, (-1, group_size))
    scales = groups.abs().amax(-1).clamp_min(1e-10) / 224
    return (groups / scales[..., None]).flatten(-2).to(torch.float8_e4m3fnuz), scales


def per_token_group_quant_fp8(x, group_size, use_ue8m0=None):
    assert use_ue8m0 is False, "None means on, wherever DeepGEMM is usable"
    return _kernel(x, group_size)
