# docs/findings/experts.md describes each of these.
x-tie: &tie
  case: grouped_topk/aiter.triton/*
  versions: {amd-aiter: ">=0.1.20,<0.1.29"}
  kind: wrong-value
  output: ids
  reason: AITER's Triton router drops a group whose two best experts tie

known_failures:
  - {<<: *tie, when: {values: exact}}
  # Sigmoids that are both 0 or both 1 tie too.
  - {<<: *tie, when: {values: [bits, nonfinite]}, max_wrong: 0.01}
