# docs/findings/attention.md describes each of these.
x-vllm: &vllm
  versions: {vllm: ">=0.34.0,<0.35"}
x-high-sink: &high-sink
  <<: *vllm
  when: {param: {sinks: 1}, values: [large, scales]}
  kind: wrong-value
  nonfinite: true
  max_wrong: 0.5
  reason: FlashAttention 3 overflows when a sink is far above every score

known_failures:
  - <<: *vllm
    case: attention/vllm.triton_prefill/*
    when: {param: {sinks: 1}, dtype: [float16, bfloat16]}
    kind: wrong-value
    reason: vLLM's Triton prefill kernel rounds a sink to its dtype after scaling it
  - <<: *vllm
    case: paged_attention/vllm.triton_split/*
    when: {param: {padding: 1}}
    kind: wrong-value
    message: expected 0, bound
    nonfinite: true
    reason: vLLM's split attention does not write the row of a sequence of length 0
  - <<: *vllm
    case: [attention/vllm.flash3/*-nonfinite.value-*, attention/vllm.flash3/*-tour]
    kind: wrong-value
    message: actual nan
    nonfinite: true
    reason: FlashAttention 3 lets a NaN among one sequence's values reach the sequence before
  - {<<: *high-sink, case: [attention/vllm.flash3/*, paged_attention/vllm.flash3/*], message: actual nan}
  - {<<: *high-sink, case: attention/vllm.flash3/*, message: actual inf, output: lse}
  - <<: *vllm
    case:
      - attention/vllm.triton/*
      - attention/vllm.triton_diffkv/*
      - paged_attention/vllm.triton/*
      - paged_attention/vllm.triton_split/*
    kind: illegal-access
    message: past the end of block_tables
    reason: vLLM's Triton attention looks up a whole tile's blocks, also past the end of the table
  - <<: *vllm
    case: [paged_attention/vllm.triton/*, paged_attention/vllm.triton_split/*]
    when: {param: {group: at least 257}}
    kind: exception
    message: "out of resource: shared memory"
    reason: vLLM's Triton attention needs a whole group of heads to fit in shared memory
