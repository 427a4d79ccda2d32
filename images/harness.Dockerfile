# The only layer that an edit to the bench rebuilds.
ARG BASE
# hadolint ignore=DL3006
FROM ${BASE} AS compiled
COPY bench /opt/accel-bench/bench
# Or every container would spend half a second on it.
RUN ["python3", "-m", "compileall", "-q", "-j4", "/opt/accel-bench/bench"]

# hadolint ignore=DL3006
FROM ${BASE}
ARG BASE
# The containers of one stack share a volume of compile caches.
LABEL accel-bench.stack=${BASE}
COPY --from=compiled /opt/accel-bench/bench /opt/accel-bench/bench
