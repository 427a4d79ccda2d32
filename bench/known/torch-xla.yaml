# docs/findings.md describes this.
known_failures:
  - case: [all_gather_matmul/torch/*, matmul_reduce_scatter/torch/*]
    versions: {torch-xla: ">=2.9,<2.10"}
    arch: [xla]
    when: {dtype: float16, elements: at least 4194304}
    kind: wrong-value
    max_error: 0.025
    reason: torch-xla's CPU plug-in accumulates larger float16 matmuls in float16
