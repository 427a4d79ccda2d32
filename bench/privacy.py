"""Which environment variables may be written down, and what is blanked out of text."""

import re
from collections.abc import Iterable, Mapping

_ALLOWED = re.compile(
    r"(NCCL|RCCL|HSA|HIP|ROCM|CUDA|CUBLAS|TORCH|TORCHINDUCTOR|PYTORCH|TRITON|VLLM|AITER|NEURON"
    r"|XLA|PJRT|GLOO|OMP)_\w+"
)
_IDENTIFYING = re.compile(r"HOST|USER|_ID$|_IP$|ADDR|UUID")
_SETTING = re.compile(
    r"\d{1,12}|[A-Za-z]{1,10}|[\d.,-]{1,24}|\w+:(True|False|\d+)|gfx[\w;]+|\dstage"
)


def shareable(environment: Mapping[str, str]) -> dict[str, str]:
    """The accelerator stack's switches. Free text is left out: it may be a path or a secret."""
    return {
        name: value
        for name, value in sorted(environment.items())
        if _ALLOWED.fullmatch(name) and _SETTING.fullmatch(value)
        if not _IDENTIFYING.search(name) and not has_secret_name(name)
    }


def secrets_in(environment: Mapping[str, str], only_by_name: bool) -> list[str]:
    """Values that must not be repeated. Very short ones would match by chance."""
    public = shareable(environment)
    return [
        value
        for name, value in environment.items()
        if name not in public and len(value) >= 6
        if has_secret_name(name) or not only_by_name
    ]


def has_secret_name(name: str) -> bool:
    return bool(re.search(r"TOKEN(?!S|IZ)|SECRET|KEY|PASSW|CREDENTIAL|AUTH(?!OR)", name.upper()))


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    return text
