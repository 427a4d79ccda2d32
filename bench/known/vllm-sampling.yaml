# docs/findings/sampling.md describes each of these.
x-vllm: &vllm
  versions: {vllm: ">=0.34.0,<0.35"}
  kind: wrong-value

known_failures:
  - <<: *vllm
    case: [sample/vllm.triton/*profile=few*, sample/vllm.triton/*profile=masked*]
    message: among the likeliest
    reason: vLLM's Triton top-p drops a token where a row has fewer than k
  - <<: *vllm
    case: [sample/vllm.sorting/*, sample/vllm.triton/*]
    when: {width: at most 1023}
    message: expected any token below
    reason: vLLM's sampler returns a token past the vocabulary for a row of NaN
