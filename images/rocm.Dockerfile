# The rocm stack: the vendor's image plus the target's packages. harness.Dockerfile goes on top.
ARG BASE
# hadolint ignore=DL3006
FROM ${BASE}
# A base may end with a user who cannot install.
# hadolint ignore=DL3002
USER 0
# RCCL needs this on the stacks that vLLM ships.
ENV HSA_NO_SCRATCH_RECLAIM=1
COPY stack /opt/accel-bench-stack
RUN ["sh", "/opt/accel-bench-stack/prepare.sh"]
# Vendors' images start a server, or a wrapper that hides the exit code.
HEALTHCHECK NONE
WORKDIR /opt/accel-bench
ENTRYPOINT ["python3", "-P", "/opt/accel-bench-stack/caches.py"]
CMD ["python3", "-m", "bench.runner", "--platform=rocm"]
