# docs/findings/latent_attention.md describes each of these.
x-crowded: &crowded
  versions: {sglang-kernel: ">=0.4.4,<0.4.6"}
  kind: wrong-value
  message: larger ones must be named
  reason: SGLang's top-k loses candidates when more than 4,096 share its first bin

known_failures:
  - {<<: *crowded, case: topk_rows/sglang/*order=close*, when: {width: at least 4097}}
  - {<<: *crowded, case: topk_rows/sglang/*, when: {width: at least 4097, values: [faint, small]}}
