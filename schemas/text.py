"""Keeps other people's names and messages plain text, wherever they are stored or shown."""

import re

_SURROGATES = re.compile(r"[\ud800-\udfff]")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_FORMULA_STARTS = ("=", "+", "-", "@")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_COLOURS = re.compile(r"\x1b\[[0-9;:]*[mK]|\x1b\(B")


def as_utf8(text: str) -> str:
    """Spells out the bytes that were not UTF-8, which Python holds as lone surrogates."""
    return _SURROGATES.sub(_escape, text)


def printable(name: str) -> str:
    """Puts a name on one line, and keeps it unlike every other name."""
    return _UNPRINTABLE.sub(_escape, name)


def _escape(found: re.Match[str]) -> str:
    code = ord(found[0])
    return f"\\x{code - 0xDC00:x}" if 0xDC80 <= code <= 0xDCFF else ascii(found[0])[1:-1]


def headline_of(message: object) -> str:
    """A reason's first line says what happened, and the others hold the end of the log."""
    return str(message or "").partition("\n")[0]


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text) if "\x1b" in text else text


def without_controls(text: str) -> str:
    """Terminals obey these characters, and XML forbids them."""
    return _CONTROLS.sub("?", text)


def as_text(value: object) -> str:
    """Spells a value as people read it in a table."""
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value))
    return without_controls(str(value))


def as_cell(text: str) -> str:
    """Keeps a spreadsheet from reading the cell as a formula."""
    text = without_controls(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def from_cell(text: str) -> str:
    return text[1:] if text[:1] == "'" and text[1:].lstrip().startswith(_FORMULA_STARTS) else text
