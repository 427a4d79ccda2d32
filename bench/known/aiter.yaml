# docs/findings.md describes each of these.
x-aiter: &aiter
  versions: {amd-aiter: ">=0.1.20,<0.1.29"}
x-hip: &hip
  <<: *aiter
  predicted: true
x-wrap: &wrap
  <<: *aiter
  kind: [wrong-value, input-modified, out-of-bounds, exception, crash]
  nonfinite: true
  reason: AITER's offsets wrap past 2^31 elements
x-overrun: &overrun
  <<: *hip
  kind: [wrong-value, out-of-bounds]
  nonfinite: true
  reason: AITER rounds a row up to 4 bytes, and so reads and writes the start of the next
x-zero-scale: &zero-scale
  <<: *aiter
  kind: wrong-value
  nonfinite: true
  reason: AITER gives a row of zeros the scale 0
x-zero-rows: &zero-rows {values: [blank, zeros, subnormal, tiny, bits]}
x-misaligned: &misaligned
  <<: *aiter
  case: [rms_norm/aiter.triton/*, add_rms_norm/aiter.triton/*]
  arch: ["sm_*"]
  kind: exception
  message: misaligned address
  reason: AITER's Triton norm promises the compiler aligned rows

known_failures:
  - <<: *aiter
    case: rotary_embedding/aiter.triton/*
    when: {param: {group: 1}, axis: {-2: not a power of two}}
    kind: [wrong-value, out-of-bounds, input-modified, exception, crash]
    nonfinite: true
    reason: AITER's Triton rotary kernel rounds the number of heads up to a power of two
  - <<: *aiter
    case: rotary_embedding/aiter.triton/*
    when:
      param: {group: at least 2}
      layout: [query.stepped, query.transposed, key.stepped, key.transposed]
    kind: wrong-value
    output: key
    nonfinite: true
    reason: AITER's Triton rotary kernel reads the key with the query's stride

  - <<: *aiter
    case: paged_attention/aiter.triton/*
    when: {param: {vacant_nan: 1}}
    kind: wrong-value
    nonfinite: true
    message: actual nan
    reason: AITER's attention reads the slots past a sequence's end

  - {<<: *zero-scale, case: token_quant/aiter.triton/*, when: *zero-rows}
  - {<<: *zero-scale, case: token_quant/aiter.triton/*-tour}
  # By chance, a constant row or a single element can be 0.
  - {<<: *zero-scale, case: token_quant/aiter.triton/*, when: {values: constant}, max_wrong: 0.06}
  - {<<: *zero-scale, case: token_quant/aiter.triton/*, when: {width: 1}, max_wrong: 0.5}

  - <<: *wrap
    case:
      - add_rms_norm/aiter.triton/*
      - silu_and_mul/aiter.triton/*
      - group_quant/aiter.triton/*
      - token_quant/aiter.triton/*
      - topk_softmax/aiter.triton/*
      - block_scaled_matmul/aiter.triton/*
      - rotary_embedding/aiter.triton/*
    when: &huge {axis: {0: at least 524289}}
  - <<: *wrap
    case:
      - group_quant/aiter.triton/*
      - block_scaled_matmul/aiter.triton/*
      - rotary_embedding/aiter.triton/*
      - cache_write/aiter.triton/*
      - rms_norm/aiter.triton/*
    when: {layout: far}

  - {<<: *misaligned, when: {layout: [x.offset, x.padded, residual.offset]}}
  - {<<: *misaligned, when: {width: at least 16385 and not a multiple of 8}}

  # The HIP kernels.
  - <<: *overrun
    case: add_rms_norm/aiter/*
    when: {dtype: [float16, bfloat16], width: not a multiple of 2 and at most 8192}
  - <<: *overrun
    case: silu_and_mul/aiter/*
    when: {dtype: [float16, bfloat16], width: not a multiple of 2}
  - <<: *overrun
    case: token_quant/aiter/*
    when: {width: not a multiple of 4}

  - {<<: [*hip, *zero-scale], case: token_quant/aiter/*, when: *zero-rows}
  - {<<: [*hip, *zero-scale], case: token_quant/aiter/*-tour}
  - {<<: [*hip, *zero-scale], case: token_quant/aiter/*, when: {values: constant}, max_wrong: 0.06}

  - <<: *hip
    case:
      - add_rms_norm/aiter/*
      - silu_and_mul/aiter/*
      - group_quant/aiter/*
      - group_quant/aiter.vllm/*
      - token_quant/aiter/*
      - topk_softmax/aiter/*
      - block_scaled_matmul/aiter/*
      - rotary_embedding/aiter/*
    when: {elements: 0}
    kind: [exception, crash]
    reason: AITER launches kernels on no rows

  - <<: [*hip, *wrap]
    case: [topk_softmax/aiter/*, block_scaled_matmul/aiter/*, rotary_embedding/aiter/*]
    when: *huge
  - {<<: [*hip, *wrap], case: rotary_embedding/aiter/*, when: {layout: far}}
