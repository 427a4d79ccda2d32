"""Tells credentials from settings, and blanks credentials out of text."""

import base64
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, unquote

REDACTED = "[redacted]"
FRAGMENT = 8
"""Any run of this many characters of a secret is blanked, since text gets cut and wrapped."""
SHORTEST = 4
"""A shorter secret would match by chance."""

_SECRET_NAME = re.compile(
    r"TOKEN(?!S|IZ)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|AUTHORIZATION|WEBHOOK"
    r"|KEYS?(?![A-Z])|_PWD?(?![A-Z])|(?<![A-Z])(PASS|PAT|O?AUTH|CREDS?|COOKIE|JWT|DSN|SIG)(?![A-Z])"
    r"|SIGNATURE|SSHPASS|LICEN[CS]E|(?<![A-Z])(LOGIN|BEARER|PIN|OTP|SALT|SAS)$"
)
_NAMES_A_SETTING = re.compile(
    r"(?<![A-Z])(D?TYPE|SIZE|COUNT|LEN|LIMIT|BUDGET|LAYOUT|BACKEND|MODE|METHOD|QUANT|FORMAT"
    r"|FILE|PATH|DIR|SOCK|COMMIT|SHA|REV|REVISION|VERSION|DIGEST|TAG|BRANCH|DEVICES|NUM|MODEL|NAME)$"
    r"|^(VLLM|TORCH|TORCHINDUCTOR|TRITON|SGLANG|XLA)_\w*PASS$"  # A compiler's pass.
)
_SWITCH = re.compile(r"|\d{1,2}|true|false|on|off|yes|no|none|auto", re.IGNORECASE)
_OPAQUE = re.compile(r"(?=(?:[A-Za-z+]*\d+[A-Za-z]){3})[A-Za-z0-9+]{16,}")
"""A long run in which letters and digits keep alternating, as in no word or version."""
_FIELD = (
    r"(?:passw(?:or)?d|passphrase|pwd|secret|(?:api|access|private|secret)[-_]?key"
    r"|(?:private|access|auth|api|hf|refresh)[-_]?token)"
)
"""The name of a credential inside a longer text."""
_CREDENTIALS = [
    re.compile(pattern)
    for pattern in (
        r"://(?!git@|\[redacted\])([^\s/?#'\"]+)@",
        r"://([^\s/:@'\"]+:(?!\d+/)[^\s@'\"]+)@",  # A password with a slash in it.
        r"(?<![^\s'\"=])([\w.%-]{1,64}:[^\s/@'\"]+)@(?!sha256)[\w.-]+:\d",  # A proxy.
        r"(?i)[?&;][\w.-]{0,40}(?:token|secret|key|pass\w{0,4}|pwd|auth|credential|sig|signature|jwt)"
        r"=([^\s&#;'\"]+)",
        r"(?i)\b(?:password|passwd|api[-_]?key|(?:private|access|auth)[-_]token)[= ](?=\S*\d)"
        r"([^\s&;,'\"]{6,})",
        rf"(?i){_FIELD}\\?['\"]\s?[:=]\s?\\?['\"]([^'\"\\\n]{{4,}})",  # In JSON, or a dict.
        r"(?i)\bX-[\w-]{0,30}(?:key|token|secret): ?([^\s'\"]{6,})",
        r"\b(?:Bearer|(?i:authorization)['\"]?: ['\"]?\w+) ([\w.~+/=-]{8,})",
        r"\b((?:gh[pousr]_|hf_)[A-Za-z0-9]{20,}|(?:github_pat_|glpat-|sk-|xox[a-z]-|nvapi-)[\w-]{16,}"
        r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]*)",
        r"PRIVATE KEY-----((?:[A-Za-z0-9+/=\s]|\\[nr]){16,})",
    )
]
"""What is a credential wherever it stands. The group is the secret part."""
_IN_A_VALUE = [
    re.compile(
        rf"(?i)(?:{_FIELD}|\btoken)['\"]?(?: ?[:=] ?| )['\"]?(?!\d{{1,6}}\b)([^\s&;,'\"}}]{{4,}})"
    ),
    re.compile(r"(?:^|\s)(?:-u|--(?:proxy-)?user)[ =]['\"]?([^\s:'\"]+:(?!\d+\b)[^\s'\"]+)"),
]
"""A variable's value is no prose, so these looser forms are credentials there too."""
_ASSIGNMENT = re.compile(r"\b([A-Z][A-Z0-9_]{1,80})(?:=|['\"]: )(?:['\"]([^'\"\n]+)|([^\s'\"]+))")

_STACK_VARIABLE = re.compile(
    r"(NCCL|RCCL|HSA|HIP|ROCM|CUDA|CUBLAS|TORCH|TORCHINDUCTOR|PYTORCH|TRITON|VLLM|AITER|NEURON"
    r"|FLASHINFER|SGLANG|XLA|PJRT|GLOO|OMP|NVIDIA|CUDNN|CUBLASLT|ROCBLAS|HIPBLASLT|MIOPEN"
    r"|DNNL|ONEDNN|MKL|ATEN)_\w+"
)
_OF_AN_IMAGE = re.compile(
    r"NVIDIA_(REQUIRE_\w+|PRODUCT_NAME|DRIVER_CAPABILITIES|\w*VERSION)|PYTORCH_BUILD_NUMBER"
    r"|(CUDA|CUDA_DRIVER|CUDNN|CUDNN_FRONTEND|CUBLAS|NCCL|RCCL|ROCM|PYTORCH|PYTORCH_BUILD)_VERSION"
)
_IDENTIFYING = re.compile(r"HOST|USER|_ID$|_IP$|ADDR|UUID")
_PATH_OR_SERIAL = re.compile(r"/|GPU-|MIG-")


def credentials_in(text: str) -> list[str]:
    return [found[1] for pattern in _CREDENTIALS for found in pattern.finditer(text)]


def _credentials_in_value(value: str) -> list[str]:
    looser = [found[1] for pattern in _IN_A_VALUE for found in pattern.finditer(value)]
    return credentials_in(value) + looser


def _has_secret_name(name: str, value: str) -> bool:
    counts_tokens = "TOKEN" in name.upper() and re.fullmatch(r"\d{1,6}", value)
    plain = counts_tokens or _SWITCH.fullmatch(value) or _NAMES_A_SETTING.search(name.upper())
    return bool(_SECRET_NAME.search(name.upper())) and not plain


def _opaque_parts(name: str, value: str) -> list[str]:
    is_path = value.startswith("/") and value.count("/") > 2
    return [] if is_path or _NAMES_A_SETTING.search(name.upper()) else _OPAQUE.findall(value)


def is_secret(name: str, value: str) -> bool:
    """Whether a variable is a credential, or holds one as a URL with a login does."""
    return bool(
        _has_secret_name(name, value) or _opaque_parts(name, value) or _credentials_in_value(value)
    )


def stack_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The accelerator stack's settings, without what names a person, a machine or a folder."""
    return {
        name: value
        for name, value in sorted(environment.items())
        if _STACK_VARIABLE.fullmatch(name) and not _IDENTIFYING.search(name)
        if not _PATH_OR_SERIAL.search(value) and not is_secret(name, value)
    }


def only_describes_an_image(name: str) -> bool:
    """Vendors' images set such variables for people and engines. No kernel depends on them."""
    return bool(_OF_AN_IMAGE.fullmatch(name))


def secrets_in(environment: Mapping[str, str], declared: Collection[str] = ()) -> Iterator[str]:
    for name, value in environment.items():
        if name in declared or (_has_secret_name(name, value) and not os.path.exists(value)):  # noqa: PTH110
            yield value
        yield from _opaque_parts(name, value)
        for credential in _credentials_in_value(value):
            user, colon, password = credential.partition(":")
            yield password or user
            if colon:  # As HTTP sends a login.
                yield base64.b64encode(os.fsencode(unquote(credential))).decode()


def _spellings(secret: str) -> set[str]:
    escaped = {repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(os.fsencode(secret), safe="")}
    return {secret, unquote(secret), *escaped}


class Redactor:
    """Blanks the given secrets, and whatever has the form of a credential."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {each for secret in secrets for each in _spellings(secret)}
        self._fragments = {
            each[start : start + FRAGMENT]
            for each in spellings
            for start in range(len(each) - FRAGMENT + 1)
        }
        self._short = [
            re.compile(rf"(?<![A-Za-z0-9])({re.escape(each)})(?![A-Za-z0-9])")
            for each in spellings
            if SHORTEST <= len(each) < FRAGMENT
        ]

        self._blanked = lru_cache(maxsize=1024)(self._blank)

    def __call__(self, text: str) -> str:
        return self._blanked(text)

    def _blank(self, text: str) -> str:
        pieces: list[str] = []
        shown = 0
        for start, end in sorted(self._spans(text)):
            if start > shown or not pieces:
                pieces += [text[shown:start], REDACTED]
            shown = max(shown, end)
        return "".join([*pieces, text[shown:]])

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for pattern in (*_CREDENTIALS, *self._short):
            yield from (found.span(1) for found in pattern.finditer(text))
        for found in _ASSIGNMENT.finditer(text):  # A dump of some other process's environment.
            value = 2 if found[2] else 3
            if _has_secret_name(found[1], found[value]):
                yield found.span(value)
        if fragments := self._fragments:
            starts = range(len(text) - FRAGMENT + 1)
            yield from ((n, n + FRAGMENT) for n in starts if text[n : n + FRAGMENT] in fragments)


def redact(text: str) -> str:
    """Without the secrets of this process's environment. Call it before cutting text short."""
    return Redactor(secrets_in(os.environ))(text)
