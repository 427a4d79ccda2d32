# A place for a lab's own known failures; docs/lab/known-failures.md describes the keys. A target uses
# it with `known_failures: known-failures.yaml`. Faults in vendors' libraries ship in bench/known/.
known_failures: []
