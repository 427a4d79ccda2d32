# docs/findings/latent_attention.md describes each of these.
x-vllm: &vllm
  versions: {vllm: ">=0.34.0,<0.35"}

known_failures:
  - <<: *vllm
    case: [mla_decode/vllm.triton/*, decode_step/vllm.latent_triton/*]
    when: {param: {padding: 1}}
    kind: wrong-value
    message: expected 0, bound
    nonfinite: true
    reason: vLLM's Triton latent attention gives NaN for a sequence of length 0
  - <<: *vllm
    case: topk_rows/vllm/*
    kind: wrong-value
    message: expected -1 or an index
    reason: vLLM's top-k returns stale indices for a row with many NaNs
  - <<: *vllm
    case: mla_decode/vllm.flashmla/*
    when: {axis: {0: at least 11000}}
    kind: crash
    message: get_decoding_sched_meta
    reason: FlashMLA ends the process when a batch does not fit its planning kernel
  - <<: *vllm
    case: topk_rows/vllm.decode/*
    when: {width: at least 12288}
    kind: wrong-value
    message: of a logit of at least -inf
    reason: vLLM's top-k for decoding prefers its own padding to a logit of -inf
