"""vLLM's Triton kernels for Mamba2 and gated-delta layers. Its slot 0 stands for padding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.providers import limits
from bench.providers.evidence import launched
from bench.providers.pytorch.state import initial_states, store_states
from bench.providers.state_calls import (
    CHUNKED,
    CONV_LAYOUTS,
    activation_name,
    for_each_channel,
    in_phase,
    on_gathered_states,
)
from bench.providers.vllm.session import module, vllm_provider

if TYPE_CHECKING:
    from torch import Tensor

MAMBA_CHUNK = 256

_conv = module("model_executor.layers.mamba.ops.causal_conv1d")
_chunked_scan = module("model_executor.layers.mamba.ops.ssd_combined")
_chunk_metadata = module("v1.attention.backends.mamba2_attn")
_scan_step = module("model_executor.layers.mamba.ops.mamba_ssm")
_delta = module("third_party.flash_linear_attention.ops")
_kda = module("third_party.flash_linear_attention.ops.kda")

_triton = partial(vllm_provider, platforms=limits.GPUS, evidence=launched("vllm"))
_prefill = partial(_triton, name="vllm.prefill", modes=("eager",))
_decode = partial(_triton, name="vllm.decode", modes=limits.UNCOMPILED)
_CONV: dict[str, Any] = {"setup": _conv, "departures": {"rounds": ("products",)}}
_INDICES = dict.fromkeys(("offsets", "slots", "resumes", "draft_slots"), limits.CONTIGUOUS)
_SCAN_LAYOUTS = {
    **dict.fromkeys(("x", "dt", "b", "c", "gate"), (*limits.SEPARATE_ROWS, "packed")),
    **dict.fromkeys(("a", "d", "dt_bias"), limits.CONTIGUOUS),
    "states": (*limits.CONTIGUOUS, "far"),
    **_INDICES,
}
_DELTA_LAYOUTS = {
    **dict.fromkeys(
        ("query", "key", "value", "log_decay", "lane_decay", "beta"), limits.NO_BROADCAST
    ),
    "states": (*limits.CONTIGUOUS, "far"),
    **_INDICES,
}


@_prefill(
    "causal_conv1d",
    features=("biased", "padding"),
    domain=in_phase("prefill", CONV_LAYOUTS, taps=range(2, 8)),
    **_CONV,
)
def convolve_prefill(
    x: Tensor, weight: Tensor, states: Tensor, *rest: Any, bias: Tensor | None = None
) -> Any:
    offsets, slots, resumes, activation = rest
    batch = (offsets, slots.clamp_min(0), resumes)
    convolve = _conv().causal_conv1d_fn
    return convolve(x.T, weight, bias, states.mT, *batch, activation_name(activation)).T


@_decode(
    "causal_conv1d",
    features=("biased", "padding", "drafts"),
    domain=in_phase("decode", CONV_LAYOUTS, taps=range(2, 8)),
    **_CONV,
)
def convolve_decode(
    x: Tensor,
    weight: Tensor,
    states: Tensor,
    *rest: Any,
    bias: Tensor | None = None,
    accepted: Tensor | None = None,
) -> Any:
    offsets, slots, _, activation = rest
    return _conv().causal_conv1d_update(
        x,
        states.mT,
        weight,
        bias,
        activation_name(activation),
        conv_state_indices=slots.clamp_min(0),
        num_accepted_tokens=accepted,
        query_start_loc=None if accepted is None else offsets,
        max_query_len=states.shape[1] - weight.shape[1] + 2,
        out=x.new_empty(x.shape),
    )


@_prefill(
    "ssm_scan",
    setup=lambda: (_chunked_scan(), _chunk_metadata()),
    # Each further size is tuned anew, which takes minutes.
    domain=in_phase("prefill", _SCAN_LAYOUTS, head=(64, 80, 128), depth=(128, 256)),
    **CHUNKED,
)
def scan_prefill(x: Tensor, dt: Tensor, b: Tensor, c: Tensor, *rest: Tensor) -> Tensor:
    a, d, dt_bias, states, offsets, slots, resumes = rest
    chunks = _chunk_metadata().compute_varlen_chunk_metadata(offsets, MAMBA_CHUNK)
    output = x.new_empty(x.shape)
    _chunked_scan().mamba_chunk_scan_combined_varlen(
        *(x, dt, a, b, c, MAMBA_CHUNK, offsets, *chunks, output),
        D=d,
        dt_bias=dt_bias,
        initial_states=initial_states(states, slots, resumes),
        dt_softplus=True,
        state_dtype=states.dtype,
        final_states_out=states,
        final_state_indices=slots,
    )
    return output


def _slots(slots: Tensor, draft_slots: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """With drafts, vLLM finds the slot to start from by the number of tokens last accepted."""
    if draft_slots is None:
        return slots.clamp_min(0), None
    accepted = (draft_slots == slots[:, None]).int().argmax(1).int() + 1
    return draft_slots.clamp_min(0), accepted


def _step(*tensors: Tensor, gate: Tensor | None, untied: bool = False, **batch: Any) -> Tensor:
    x, dt, b, c, a, d, dt_bias, states = tensors
    per_channel = for_each_channel(x, dt, a, d, dt_bias, b.shape[-1])
    if untied:  # As Mamba1 stores them, for which the kernel has other code.
        per_channel |= {
            name: per_channel[name].contiguous() for name in ("dt", "A", "D", "dt_bias")
        }
    output, update = x.new_empty(x.shape), _scan_step().selective_state_update
    update(states, x, B=b, C=c, z=gate, out=output, **per_channel, **batch)
    return output


def _scan_decode(
    untied: bool, *tensors: Tensor, draft_slots: Tensor | None = None, gate: Tensor | None = None
) -> Tensor:
    *given, offsets, slots, _ = tensors
    indices, accepted = _slots(slots, draft_slots)
    return _step(
        *given,
        gate=gate,
        untied=untied,
        state_batch_indices=indices,
        num_accepted_tokens=accepted,
        cu_seqlens=None if accepted is None else offsets,
    )


def _scan_gathered(*tensors: Tensor, gate: Tensor | None = None) -> Tensor:
    """Without slots, the kernel takes one state for each row."""
    *given, states, _, slots, resumes = tensors
    gathered = initial_states(states, slots, resumes)
    output = _step(*given, gathered, gate=gate)
    store_states(states, slots, gathered)
    return output


_SCAN_STEP: dict[str, Any] = {
    "setup": _scan_step,
    "features": ("padding", "drafts", "gated"),
    "domain": in_phase("decode", _SCAN_LAYOUTS),
}
_decode("ssm_scan", **_SCAN_STEP)(partial(_scan_decode, False))
_decode("ssm_scan", name="vllm.decode.untied", **_SCAN_STEP)(partial(_scan_decode, True))
_decode("ssm_scan", name="vllm.decode.gathered", **_SCAN_STEP | {"features": ("gated",)})(
    _scan_gathered
)


@_prefill(
    "gated_delta",
    setup=_delta,
    features=("padding",),
    domain=in_phase("prefill", _DELTA_LAYOUTS, head=(64, 128, 256), depth=(64, 128, 256)),
    **CHUNKED,
)
@on_gathered_states
def delta_prefill(*arguments: Any) -> tuple[Tensor, Tensor]:
    *tokens, scale, initial, offsets = arguments
    batched = (each[None] for each in tokens)
    output, last = _delta().chunk_gated_delta_rule(*batched, scale, initial, True, offsets)
    return output[0], last


@_decode(
    "gated_delta",
    setup=_delta,
    features=("padding", "drafts"),
    domain=in_phase("decode", _DELTA_LAYOUTS),
)
def delta_decode(*arguments: Any, draft_slots: Tensor | None = None) -> Any:
    *tokens, states, offsets, slots, _, scale = arguments
    indices, accepted = _slots(slots, draft_slots)
    output, _ = _delta().fused_recurrent_gated_delta_rule(
        *(each[None] for each in tokens),
        scale=scale,
        initial_state=states,
        cu_seqlens=offsets,
        ssm_state_indices=indices,
        num_accepted_tokens=accepted,
    )
    return output[0]


_KDA: dict[str, Any] = {"setup": _kda, "features": ("padding", "lanes")}
_KDA_SIZES: dict[str, Any] = {"lanes": (True,), "group": (1,), "head": (128,), "depth": (128,)}


def _kda_tokens(tokens: Sequence[Tensor], lane_decay: Tensor) -> list[Tensor]:
    """The chunked kernel writes its output over the values."""
    query, key, value, log_decay, beta = tokens
    given = (query, key, value.clone(), log_decay[..., None] + lane_decay, beta)
    return [each.contiguous()[None] for each in given]


@_prefill(
    "gated_delta",
    name="vllm.kda_prefill",
    domain=in_phase("prefill", _DELTA_LAYOUTS, **_KDA_SIZES),
    **_KDA,
    **CHUNKED,
)
@on_gathered_states
def kda_prefill(*arguments: Any, lane_decay: Tensor) -> tuple[Tensor, Tensor]:
    *tokens, scale, initial, offsets = arguments
    batched = _kda_tokens(tokens, lane_decay)
    output, last = _kda().chunk_kda(*batched, scale, initial, True, cu_seqlens=offsets)
    return output[0], last


@_decode(
    "gated_delta",
    name="vllm.kda_decode",
    domain=in_phase("decode", _DELTA_LAYOUTS, **_KDA_SIZES),
    **_KDA,
)
def kda_decode(*arguments: Any, lane_decay: Tensor) -> Any:
    *tokens, states, offsets, slots, _, scale = arguments
    output, _ = _kda().fused_recurrent_kda(
        *_kda_tokens(tokens, lane_decay),
        scale=scale,
        initial_state=states,
        use_qk_l2norm_in_kernel=False,
        cu_seqlens=offsets,
        ssm_state_indices=slots.clamp_min(0),
    )
    return output[0]
