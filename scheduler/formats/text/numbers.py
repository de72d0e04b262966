"""Numbers as spreadsheets write them, in any locale, without guessing."""

import math
import re
from collections.abc import Callable, Iterable

_NOT_MEASURED = {"", "nan", "n/a", "na", "null", "none", "-", "--", "\u2013", "\u2014"}
# Not "about 1.5": that is a damaged number, and no failure.
_WORD = re.compile(r"(?!.*\s[\d.]+$)#?[A-Za-z][\w /!?:.-]*")
# An infinity, or a spreadsheet's error in any language: #DIV/0!, #WERT!, #N/A, Err:502, ####.
_ERROR = re.compile(
    r"[-+\u2212]?(inf(inity)?|\u221e|1\.#inf)x?|#(\S+[!?]|n/[abd]|nv|#+)|(err|fehler):\d+", re.I
)
_GROUPING = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(?!\d))")
# Upstream once wrote speedups as 1.25x, and expected files carry comments.
_TRAILER = re.compile(r"(?<=\d)x(\s+p=.*)?$|\s+#.*")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DIGITS = r"[-+]?(\d+|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})?([{mark}]\d*)?"
_WITH_MARK = {
    mark: re.compile(_DIGITS.format(mark=mark, group=group) + r"([eE][-+]?\d+)?", re.ASCII)
    for mark, group in (".,", ",.")
}


def is_blank(text: str) -> bool:
    return text.lower() in _NOT_MEASURED


def is_error(text: str) -> bool:
    return _ERROR.fullmatch(text) is not None


def is_word(text: str) -> bool:
    return _WORD.fullmatch(text) is not None and not (is_blank(text) or is_error(text))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Returns the marks that some cell can only be using as a decimal mark."""
    marks = set()
    for cell in cells:
        if ("," in cell or "." in cell) and len(fits := _marks_that_fit(cell)) == 1:
            marks.add(fits[0])
    return marks


def parse(text: str, marks_in_file: Callable[[], set[str]]) -> float | None:
    """An empty cell, a word or an error gives None. A ValueError holds the end of a sentence."""
    if text.isascii() and text.replace(".", "", 1).isdigit() and text[-4:-3] != ".":
        return _finite(text)
    if is_blank(text) or is_word(text) or is_error(text):
        return None
    text = _GROUPING.sub("", _TRAILER.sub("", text)).replace("\u2212", "-")
    marks = _marks_that_fit(text)
    if not marks:
        raise ValueError("which is not a plain number")
    if _EITHER_WAY.fullmatch(text):
        marks = list(marks_in_file() or {"."} & set(text))
        if len(marks) != 1:
            raise ValueError("which could be a fraction or thousands: write it without grouping")
    group = "," if marks[0] == "." else "."
    return _finite(text.replace(group, "").replace(",", "."))


def _marks_that_fit(text: str) -> list[str]:
    if not any(map(str.isdigit, text.lower().partition("e")[0])):
        return []
    return [mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(text)]


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError("which is not a plain number")
    return value
