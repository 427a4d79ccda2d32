# docs/findings.md describes each of these.
x-fused: &fused
  case: all_gather_matmul/symm_mem/*
  versions: {torch: ">=2.11,<2.15"}
x-rounding: &rounding
  <<: *fused
  kind: wrong-value
  reason: PyTorch's fused all-gather matmul adds the ranks' shares of a dot product in 16 bits
# The shape in an id has one axis more than `a`, which is gathered along its last.
x-matrix: &matrix {axes: 3, param: {dim: [1, -1]}}
x-batch: &batch {axes: 4, param: {dim: [2, -1]}}
x-alike: &alike
  # Where the columns are alike, a whole row can cancel, and is then all rounding error.
  dtype: [float16, bfloat16]
  values: [positive, negative, constant, swing, nonfinite]

known_failures:
  - {<<: *rounding, when: {<<: *matrix, dtype: bfloat16}, max_error: 0.08}
  - {<<: *rounding, when: {<<: *batch, dtype: bfloat16}, max_error: 0.08}
  - {<<: *rounding, when: {<<: *matrix, dtype: float16}, max_error: 0.01}
  - {<<: *rounding, when: {<<: *batch, dtype: float16}, max_error: 0.01}
  - {<<: *rounding, when: {<<: [*matrix, *alike]}}
  - {<<: *rounding, when: {<<: *matrix, dtype: [float16, bfloat16], layout: b.broadcast}}
  # A share can overflow where the sum does not.
  - <<: *rounding
    when: {<<: *matrix, dtype: float16, values: [large, limit, bits]}
    max_error: 0.01
    nonfinite: true

  - <<: *fused
    when: {layout: ["a.*"]}
    kind: exception
    message: all tensors in `shard` must be contiguous
    reason: PyTorch's fused all-gather matmul rejects a view
