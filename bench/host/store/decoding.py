"""JSON into our dataclasses, checked against their annotations."""

import json
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")
_adapters: dict[type, "TypeAdapter[Any]"] = {}


def decode(kind: type[T], text: bytes) -> T:
    """Raises ValueError, which names the field that is wrong."""
    try:
        data = json.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    return convert(kind, data)


def convert(kind: type[T], data: object) -> T:
    import pydantic  # Late, so that it loads while the runner imports torch.

    if kind not in _adapters:
        _adapters[kind] = pydantic.TypeAdapter(kind)
    try:
        value: T = _adapters[kind].validate_python(data)
    except pydantic.ValidationError as invalid:
        first = invalid.errors()[0]
        field = ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise ValueError(f"{field} is missing") from None
        expected = "expected a JSON object" if first["type"] == "dataclass_type" else first["msg"]
        raise ValueError(
            f"{field}: {expected:.200}, found {first['input']!r:.60}".lstrip(": ")
        ) from None
    return value
