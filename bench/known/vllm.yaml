# docs/findings.md describes each of these.
x-vllm: &vllm
  versions: {vllm: ">=0.31,<0.35"}
x-gpu: &gpu
  <<: *vllm
  arch: ["sm_*", "gfx*"]
x-wrong-axis: &wrong-axis
  <<: *gpu
  case: reduce_scatter/vllm/*
  kind: [wrong-shape, exception, opcheck]
  reason: vLLM's reduce-scatter takes the wrong axis beyond the second
x-singleton: &singleton
  <<: *gpu
  kind: wrong-value
  nonfinite: true
  reason: vLLM trusts the stride of an axis of length 1
x-wrap: &wrap
  <<: *gpu
  kind: [wrong-value, input-modified, out-of-bounds, exception, crash]
  nonfinite: true
  reason: vLLM's offsets wrap past 2^31 elements

known_failures:
  - <<: *gpu
    case: all_reduce/vllm/*
    when: {layout: [sliced, padded, packed, stepped, broadcast, far], world_size: at least 2}
    kind: wrong-value
    nonfinite: true
    reason: vLLM's all-reduce reads a view as if it were dense

  - <<: *wrong-axis
    when: {axes: at least 3, param: {dim: [at least 2, -1]}, world_size: at least 2}
  - <<: *wrong-axis
    when: {axes: at least 4, param: {dim: -2}, world_size: at least 2}

  - case: reduce_scatter/vllm/*
    versions: {vllm: ">=0.31,<0.35", nvidia-nccl-cu13: "<2.29.7"}
    when: {world_size: at least 2}
    kind: wrong-value
    nonfinite: true
    message: the bits that unwritten memory has
    reason: vLLM's reduce-scatter writes nothing when an old NCCL switches PyNCCL off

  - <<: *gpu
    case:
      - all_reduce/vllm/*
      - all_reduce_rms_norm/vllm/*
      - gated_rms_norm/vllm/*
      - add_rms_norm/vllm/*
      - rms_norm/vllm/*
      - token_quant/vllm/*
      - topk_softmax/vllm/*
      - block_scaled_matmul/vllm/*
      - scaled_matmul/vllm/*
      - fused_moe/vllm.marlin/*
    when: {elements: 0}
    kind: exception
    reason: vLLM launches kernels on no rows
  - <<: *gpu
    case: rotary_embedding/vllm/*
    when: {elements: 0}
    kind: crash
    message: SIGFPE
    reason: vLLM's rotary kernel divides by the number of tokens
  - <<: *vllm
    case: rotary_embedding/vllm.native/*
    when: {elements: 0}
    kind: exception
    message: cannot reshape tensor of 0 elements
    reason: vLLM's native rotary embedding raises on no rows

  - <<: *gpu
    case: [gated_rms_norm/vllm/*, gated_rms_norm/vllm.triton/*]
    when: {width: 1, layout: singleton}
    kind: exception
    message: AssertionError
    reason: vLLM's gated norm rejects a single column with an unusual stride
  - <<: *gpu
    case: [add_rms_norm/vllm/*, all_reduce_rms_norm/vllm/*]
    when: {width: 1, layout: residual.singleton}
    kind: exception
    reason: vLLM's norm rejects a single column with an unusual stride
  - <<: *gpu
    case: rms_norm/vllm/*
    when: {width: 1, layout: x.singleton}
    kind: exception
    reason: vLLM's norm rejects a single column with an unusual stride
  - <<: *gpu
    case: scaled_matmul/vllm.triton*/*
    when: {layout: [a.singleton, b.singleton]}
    kind: exception
    message: AssertionError
    reason: vLLM's Triton scaled matmul rejects a single row or column with an unusual stride
  - <<: *singleton
    case: rotary_embedding/vllm/*
    when: {axes: 4, layout: [query.singleton, key.singleton]}
  - <<: *singleton
    case: block_scaled_matmul/vllm.triton/*
    when: {axes: 4, layout: [a.singleton, a_scales.singleton]}

  - <<: *vllm
    case: [silu_and_mul/vllm/*, topk_softmax/vllm/*]
    arch: ["sm_*"]
    when: {layout: offset}
    kind: exception
    message: misaligned address
    reason: vLLM's vector loads assume an aligned address
  - <<: *vllm
    case: rms_norm/vllm/*
    arch: ["sm_*"]
    when: {layout: [offset, padded, far]}
    kind: exception
    message: misaligned address
    reason: vLLM's norm assumes aligned rows

  - <<: *gpu
    case: rotary_embedding/vllm/*
    when: {param: {head_axis: 1}, layout: ["*lanes*", sliced, padded]}
    kind: [wrong-value, out-of-bounds, illegal-access]
    nonfinite: true
    reason: vLLM's rotary kernel steps through the key's heads by the query's stride

  - <<: *gpu
    case:
      - group_quant/vllm/*
      - group_quant/vllm.column_major/*
      - group_quant/vllm.layer/*
      - group_quant/vllm.tma_aligned/*
      - group_quant/vllm.ue8m0/*
    when: {param: {group_size: at least 769}}
    kind: exception
    message: invalid argument
    reason: vLLM's group quantiser needs a block's groups to fit in shared memory

  - <<: *wrap
    case: topk_softmax/vllm/*
    when: {elements: at least 2147483648}
  - <<: *wrap
    case: block_scaled_matmul/vllm.triton/*
    when: {axis: {0: at least 524289, 1: at least 4096}}
  - <<: *wrap
    case: matmul/vllm.triton/*
    when: {layout: a.far}
  - <<: *wrap
    case: ssm_scan/vllm.decode*/*
    when: {layout: [x.far, dt.far, b.far, c.far, gate.far]}
  - <<: *wrap
    case: causal_conv1d/vllm.decode/*
    when: {layout: x.far}
  - <<: *wrap
    case: cache_write/vllm.latent/*
    when: {layout: key_cache.far}
  - <<: *wrap
    predicted: true
    case: block_scaled_matmul/vllm.triton/*
    when: {axis: {0: at least 524289, 2: at least 4096}}

  - <<: *gpu
    case: group_quant/vllm.triton/*
    when: {mode: [compile, compile-dynamic, reduce-overhead]}
    kind: exception
    message: "PassManager::run failed"
    reason: vLLM's Triton quantiser does not compile under Inductor
  - <<: *gpu
    case: [gated_rms_norm/vllm/*, gated_rms_norm/vllm.triton/*]
    versions: {vllm: ">=0.31,<0.35", torch: "<2.14"}
    when: {mode: [compile, compile-dynamic, reduce-overhead]}
    kind: exception
    message: device_index
    reason: Dynamo cannot trace vLLM's gated norm before PyTorch 2.14
