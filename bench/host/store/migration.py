"""Brings what format 1 stored up to today's format, in memory."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.host.store.record import FORMAT_VERSION
from bench.model.results import Kind, Result
from bench.system.privacy import Redactor, redact, secrets_in


def upgraded_selection(selection: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one keyword."""
    keyword = selection.get("keyword")
    return selection | {"keyword": [keyword]} if isinstance(keyword, str) else selection


def upgraded_record(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    selection = {}
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        request = json.loads((folder / "request.json").read_bytes())
        selection = {} if request["only"] is not None else upgraded_selection(request["selection"])
    return stored | {
        "format_version": FORMAT_VERSION,
        "selection": selection,
        # It names only providers that had no op at all.
        "left_out": [
            {"op": "", "provider": name, "reason": reason, "foreign": True}
            for name, reason in stored["left_out"].items()
        ],
        "known_failures": [
            entry | {"kinds": [entry["kind"]]} for entry in stored.get("known_failures", ())
        ],
        "problems": list(map(redact, stored["problems"])),
        "baseline": "" if stored["state"] == "finished" else None,
    }


def upgrade_results(results: list[Result]) -> None:
    """Format 1 blanked fewer credentials, and told of a NaN only in words."""
    redactor = Redactor(secrets_in(os.environ))
    for result in results:
        result.rewrite_text(redactor)
        if result.kind == Kind.WRONG_VALUE and re.search(r"actual (nan|-?inf)", result.message):
            result.violations = [replace(each, nonfinite=True) for each in result.violations]
