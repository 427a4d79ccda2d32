from aiter._triton import jit


@jit
def dynamic_per_token_quant_fp8_i8(qx, x_in, scale_out):
    scale_out.copy_(x_in.abs().amax(1).float() / 240)
    qx.copy_((x_in / scale_out[:, None]).clamp(-240, 240))
