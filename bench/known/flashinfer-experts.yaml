# docs/findings/experts.md describes each of these.
x-router: &router
  case: grouped_topk/flashinfer/*
  versions: {flashinfer-python: ">=0.7.3,<0.7.4"}
  kind: wrong-value
x-few-groups: &few-groups
  <<: *router
  reason: FlashInfer's router takes only eight groups, and only the best four
x-sigmoid: &sigmoid
  <<: *router
  reason: FlashInfer's router computes an approximate sigmoid

known_failures:
  - {<<: *few-groups, when: {param: {groups: at least 9}}}
  - {<<: *few-groups, when: {param: {top_groups: at least 5}}}
  - {<<: *sigmoid, output: weights, max_error: 0.004, max_wrong: 0.01}
  # A near tie falls the other way.
  - {<<: *sigmoid, when: {rows: at least 257}, output: ids, max_wrong: 0.001}
  - <<: *router
    when: {rows: 0}
    kind: exception
    reason: FlashInfer raises on no rows
