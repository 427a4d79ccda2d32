# docs/findings/experts.md describes each of these.
known_failures:
  - case: grouped_topk/vllm/*
    versions: {vllm: ">=0.34.0,<0.35"}
    when: {param: {groups: at least 9, top_groups: at most 4, k: at most 8}, width: at most 256}
    kind: wrong-value
    reason: vLLM's grouped router ignores the groups after the eighth
