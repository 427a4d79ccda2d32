# The cpu stack: the vendor's image plus the target's packages. harness.Dockerfile goes on top.
ARG BASE
# hadolint ignore=DL3006
FROM ${BASE}
# An engine whose default runtime is NVIDIA's would otherwise hand over every GPU.
ENV NVIDIA_VISIBLE_DEVICES=void
COPY stack /opt/accel-bench-stack
RUN ["sh", "/opt/accel-bench-stack/prepare.sh"]
# Vendors' images start a server, or a wrapper that hides the exit code.
HEALTHCHECK NONE
WORKDIR /opt/accel-bench
ENTRYPOINT []
CMD ["python3", "-m", "bench.runner", "--platform=cpu"]
