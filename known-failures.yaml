# Failures that are understood. docs/nightly.md describes the keys.
known_failures:
  - case: all_gather_matmul/torch/float16/eager/tp2/128x128x256-normal-dim0-b.transposed
    targets: [xla-cpu]
    kind: wrong-value
    reason: >-
      torch-xla 2.9.0's CPU plug-in accumulates larger float16 matmuls in float16;
      see docs/findings.md
