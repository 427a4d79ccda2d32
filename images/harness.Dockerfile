# The only layer that an edit to the bench rebuilds.
ARG BASE
# hadolint ignore=DL3006
FROM ${BASE}
COPY bench /opt/accel-bench/bench
