#!/bin/sh
# Trusts the lab's CA bundle and installs the target's packages, leaving the vendor's stack alone.
set -eu
cd "$(dirname "$0")"
export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "the bench needs Python 3.11+")'

if [ -s ca-bundle.crt ]; then
    mkdir -p /etc/ssl/certs
    cat ca-bundle.crt >> /etc/ssl/certs/ca-certificates.crt
    export PIP_CERT=/etc/ssl/certs/ca-certificates.crt
fi

python3 - > vendor-pins.txt <<'PY'
from importlib.metadata import distributions

for package in distributions():
    name = (package.name or "").lower().replace("_", "-")
    if name.startswith(("torch", "pytorch", "triton", "vllm", "amd-aiter", "neuronx", "libneuron")):
        print(f"{name}=={package.version}")
PY

if [ -s requirements.txt ]; then
    set -- --constraint vendor-pins.txt --requirement requirements.txt
    if [ -d wheelhouse ]; then
        set -- "$@" --no-index --find-links wheelhouse
    fi
    python3 -m pip install "$@"
fi

# A new volume takes this mode, so a container can keep its compile caches as any user.
mkdir -p /var/cache/accel-bench
chmod 1777 /var/cache/accel-bench

python3 - <<'PY'
import importlib.util, pathlib, sys, sysconfig

if not importlib.util.find_spec("torch"):
    sys.exit("the base image has no torch: choose another base, or add torch to `packages`")
site = pathlib.Path(sysconfig.get_path("purelib"))
site.mkdir(parents=True, exist_ok=True)
(site / "accel-bench.pth").write_text("/opt/accel-bench\n")
PY
