"""Keeps logins and tokens in package URLs out of images."""

import hashlib
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote

from bench.model.errors import UsageError
from bench.system.privacy import FRAGMENT, credentials_in, is_secret, secrets_in

if TYPE_CHECKING:
    from bench.host.config.target import Target

_TOKEN_IN_PATH = re.compile(r"/t/[\w-]{12,}/|/(?=[^/]*[a-z])(?=[^/]*[A-Z])(?=[^/]*\d)[^\W_]{16,}/")
"""Some package servers take the token as a folder of the path."""
_COMMIT = re.compile(r"[0-9a-f]{40}")


def holds_credential(package: str, secrets: Iterable[str]) -> bool:
    for url in re.findall(r"://\S+", package):
        parameters = parse_qsl("&".join(re.split(r"[?#]", url)[1:]))
        if (
            credentials_in(f"{url} {unquote(url)}")
            or any(secret in unquote(url) for secret in secrets)
            or _TOKEN_IN_PATH.search(url)
            or any(
                is_secret(name, value) and not _is_checksum(name, value)
                for name, value in parameters
            )
        ):
            return True
    return False


def _is_checksum(name: str, value: str) -> bool:
    return name in hashlib.algorithms_guaranteed or (name == "ref" and bool(_COMMIT.match(value)))


def refuse_credentials(target: "Target") -> None:
    """In `packages`, from where they would reach the image, its bundles and pip's output."""
    known = [*secrets_in(os.environ), *secrets_in(target.env, target.secrets)]
    secrets = [each for each in known if len(each) >= FRAGMENT and not _COMMIT.fullmatch(each)]
    for number, package in enumerate(target.packages, 1):
        if holds_credential(package, secrets):
            raise UsageError(
                f"entry {number} of `packages` has a login or token in its URL, which would stay "
                "in the image; download the wheel, and name its folder as the `wheelhouse`"
            )
