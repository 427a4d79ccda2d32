# docs/findings.md describes each of these.
x-flashinfer: &flashinfer
  versions: {flashinfer-python: ">=0.6.3,<0.7.4"}
x-part-vector: &part-vector
  <<: *flashinfer
  case: rotary_embedding/flashinfer/*
  kind: [wrong-value, out-of-bounds, exception]
  nonfinite: true
  reason: FlashInfer's rotary kernel is wrong for heads that are not whole vectors
x-misaligned: &misaligned
  <<: *flashinfer
  kind: exception
  message: misaligned address
  reason: FlashInfer's vector loads assume an aligned address

known_failures:
  - <<: *flashinfer
    case: block_scaled_matmul/flashinfer/*
    when: {dtype: float16}
    kind: wrong-value
    nonfinite: true
    reason: FlashInfer's Hopper matmul writes bfloat16 into a float16 output

  - {<<: *part-vector, when: {param: {part: 1, neox: 0}, width: not a multiple of 16}}
  - {<<: *part-vector, when: {param: {part: 1, neox: 1}, width: not a multiple of 32}}
  - {<<: *part-vector, when: {param: {part: 4}, width: not a multiple of 64}}
  - <<: *flashinfer
    case: rotary_embedding/flashinfer/*
    when: {param: {neox: 1}, width: not a power of two}
    kind: wrong-value
    max_wrong: 0.1
    reason: FlashInfer's rotary kernel races with itself when a head spans two warps

  - <<: *misaligned
    case: add_rms_norm/flashinfer.cuda/*
    when: {layout: [offset, padded, far]}
  - <<: *misaligned
    case: rotary_embedding/flashinfer/*
    when: {layout: [query.offset, query.padded, query.far, key.offset, key.padded, key.far]}
  - <<: *misaligned
    case: paged_attention/flashinfer*/*
    when: {layout: [query.offset, query.padded, query.far, "*_cache.offset"]}
  - {<<: *misaligned, case: silu_and_mul/flashinfer/*, when: {layout: offset}}
  - <<: *misaligned
    case: silu_and_mul/flashinfer/*
    versions: {flashinfer-python: ">=0.6.3,<0.7.1"}
    when: {width: a multiple of 4 and not a multiple of 8}

  - <<: *flashinfer
    case:
      - add_rms_norm/flashinfer*/*
      - silu_and_mul/flashinfer/*
      - group_quant/flashinfer/*
      - rotary_embedding/flashinfer/*
      - paged_attention/flashinfer*/*
    when: {elements: 0}
    kind: exception
    reason: FlashInfer raises on no rows

  - <<: *flashinfer
    case: add_rms_norm/flashinfer*/*
    when: {width: at least 40960}
    kind: exception
    message: FusedAddRMSNorm failed
    reason: FlashInfer's CUDA norm needs a row to fit in shared memory
  - <<: *flashinfer
    case: add_rms_norm/flashinfer*/*
    when: {width: 1, layout: singleton}
    kind: exception
    message: must be contiguous at last dimension
    reason: FlashInfer's CUDA norm rejects a single column with an unusual stride

  - <<: *flashinfer
    case: group_quant/flashinfer/*
    when: {elements: at least 536870912}
    kind: exception
    message: exceeds 24-bit limit
    reason: FlashInfer's quantiser takes fewer than 2^24 groups
