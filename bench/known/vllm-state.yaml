# docs/findings/state.md describes each of these.
known_failures:
  - case: gated_delta/vllm.decode/*
    versions: {vllm: ">=0.34.0,<0.35"}
    arch: ["sm_*"]
    when: {rows: at least 512}
    kind: exception
    message: "Triton Error [CUDA]: invalid argument"
    reason: vLLM's gated delta step puts more than 65,535 heads of a batch on the grid's last axis
