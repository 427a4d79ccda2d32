"""An op's parameters as text, in a case id or on the command line. Nothing is lost either way."""

import re
from urllib.parse import unquote

Scalar = int | float | str | None
Value = Scalar | tuple[Scalar, ...]

NUMBER = r"-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|inf|nan)"
_ITEM = rf"(?:{NUMBER}(?![\w%])|[\w%]*)"
SPELLED = rf"{_ITEM}(?:,{_ITEM})*"
"""What stands after the `=`."""


def spell(name: str, value: Value) -> str:
    """A number follows its name directly, as in `k8`. Anything else follows a `=`."""
    if isinstance(value, int | float):
        return f"{name}{_spell_item(value)}"
    if not isinstance(value, tuple):
        return f"{name}={_spell_item(value)}"
    comma = "," if len(value) < 2 else ""
    return f"{name}={','.join(map(_spell_item, value))}{comma}"


def _spell_item(item: Scalar) -> str:
    if isinstance(item, int | float):
        short = f"{item:g}"
        return short if float(short) == item else repr(item)
    if item is None:
        return "None"
    if not isinstance(item, str):
        raise TypeError(f"a parameter is a number, a word, None or a flat tuple, not {item!r}")
    word = re.sub(r"\W", lambda found: _escaped(found[0]), item, flags=re.ASCII)
    looks_like_no_word = re.fullmatch(f"{NUMBER}|None|[\\d.]+e", word)
    return _escaped(word[0]) + word[1:] if looks_like_no_word else word or "%"


def _escaped(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())


def read(text: str) -> Value:
    if "," not in text:
        return _read_item(text)
    return tuple(_read_item(item.strip()) for item in text.split(",") if item.strip())


def _read_item(text: str) -> Scalar:
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(NUMBER, text):
        return float(text)
    return None if text == "None" else "" if text == "%" else unquote(text)
