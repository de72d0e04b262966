"""Keeps secrets out of text: the values of variables with a secret's name, and URLs' passwords.

A process learns secrets from each environment that it meets, and masks them wherever they appear.
"""

import json
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote, unquote

from benchfleet.schemas.errors import UserError

T = TypeVar("T")

MASK = "***"

_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY|TOKEN(_|\d*$)"
    r"|(^|_)(KEY|PASS|PAT|AUTH|AUTHORIZATION|COOKIE|SIGNATURE|SIG)\d*$|_PWD$",
    re.IGNORECASE,
)
# These say where a secret is kept, or count a language model's tokens.
_NOT_A_SECRET_NAME = re.compile(
    r"_(PATH|FILE|DIR|NAME|TYPE|MODE)$|(^|_)([BE]OS|PAD|UNK|SEP|CLS|MASK|PER)_TOKEN", re.IGNORECASE
)
# Whatever its name, such a value is a switch or a count, and tells one setting from another.
_NOT_A_SECRET = re.compile(r"|[01]|true|false|on|off|yes|no|none|null", re.IGNORECASE)
_COUNT = re.compile(r"-?[\d.]{1,5}")
# A shorter value would be found inside ordinary words, so it is masked only beside its name.
_SHORTEST_SOUGHT = 6
_SHORTEST_UNMISTAKABLE = 12

_URL_SECRETS = (
    re.compile(r"://[^\s/:@\"']*:(?P<secret>[^\s/\"']+)@"),
    re.compile(r"://(?P<secret>[\w-]{20,})@"),
)
_ASSIGNMENTS = (
    re.compile(r"\b(?P<name>[A-Z][A-Z0-9_]+)(=[\"']?|[\"']: [\"'])(?P<secret>[^\s\"'\\,;)]+)"),
    re.compile(r"[?&](?P<name>[\w-]+)=(?P<secret>[^\s\"'\\&,;)]+)"),
)
# A model may read these from a file, so that no variable holds them.
_WELL_KNOWN = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|sk-[\w-]{32,}|A[KS]IA[A-Z0-9]{16})"
    r"|(?<=Bearer )[\w.~+/=-]{16,}"
)

# Longest first, since one may be a part of another.
_known: list[str] = []
_learning = threading.Lock()


class Masked(str):
    """A variable's value as it is shown, stored and compared. A case is given the `real` one."""

    real: str

    def __new__(cls, shown: str, real: str = "") -> Self:
        masked = super().__new__(cls, shown)
        masked.real = real
        return masked


def hide(text: str, name: str = "") -> str:
    """Masks a value that a case still needs, such as that of the variable `name`."""
    return text if (shown := mask_variable(name, text)) == text else Masked(shown, text)


def hidden(variables: Mapping[str, str]) -> dict[str, str]:
    learn(variables)
    return {name: hide(value, name) for name, value in variables.items()}


def restored(variables: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that were stored masked, with the values that `environment` has."""
    found = hidden({name: environment[name] for name in variables if name in environment})
    stored = [name for name, value in variables.items() if MASK in value]
    if absent := [name for name in stored if found.get(name) != variables[name]]:
        raise UserError(
            f"the plan needs {absent[0]}={variables[absent[0]]}, and holds no secrets: "
            f"set {absent[0]} in the environment"
        )
    return {name: found[name] for name in stored}


def revealed(value: T) -> T:
    """Unmasks data for a case. What was masked in it is sought in text from now on."""

    def reveal(text: str) -> str:
        if isinstance(text, Masked):
            learn({"": text.real})
        return text.real if isinstance(text, Masked) else text

    return each_text(reveal, value)


def is_secret(name: str, value: str) -> bool:
    if not _SECRET_NAME.search(name) or _NOT_A_SECRET_NAME.search(name):
        return False
    is_count = _COUNT.fullmatch(value) and not re.search("PASSW|SECRET", name, re.IGNORECASE)
    return not (is_count or _NOT_A_SECRET.fullmatch(value))


def learn(variables: Mapping[str, str]) -> None:
    found = []
    for name, given in variables.items():
        value = given.real if isinstance(given, Masked) else given
        found += [value, *value.splitlines()] if is_secret(name, value) else []
        for pattern in (*_URL_SECRETS, *_ASSIGNMENTS):
            found += [m["secret"] for m in pattern.finditer(value) if _holds_secret(m)]
    spellings = {
        spelling
        for secret in map(str.strip, found)
        if len(secret) >= _SHORTEST_SOUGHT
        for spelling in _spellings(secret)
    }
    if not spellings.issubset(_known):
        with _learning:
            _known[:] = sorted({*_known, *spellings}, key=len, reverse=True)


def _spellings(secret: str) -> list[str]:
    in_urls = quote(secret, safe="", errors="replace"), unquote(secret)
    return [secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], *in_urls]


def mask(text: str) -> str:
    for secret in _known:
        text = text.replace(secret, MASK)
    return _mask_evident(text)


def _mask_evident(text: str) -> str:
    """Masks only what the text itself shows to be a secret, so it is the same on every machine."""
    for pattern in (*_URL_SECRETS, *_ASSIGNMENTS):
        text = pattern.sub(_without_secret, text)
    return _WELL_KNOWN.sub(MASK, text)


def _holds_secret(found: re.Match[str]) -> bool:
    name = found.groupdict().get("name")
    return not name or is_secret(name.replace("-", "_"), found["secret"])


def _without_secret(found: re.Match[str]) -> str:
    if not _holds_secret(found):
        return found[0]
    start, end = (position - found.start() for position in found.span("secret"))
    return found[0][:start] + MASK + found[0][end:]


def mask_variable(name: str, value: str) -> str:
    if is_secret(name, value):
        return MASK
    # This is part of a case's identity, which a password such as `default` must not change.
    for secret in (one for one in _known if len(one) >= _SHORTEST_UNMISTAKABLE):
        value = value.replace(secret, MASK)
    return _mask_evident(value)


def each_text(change: Callable[[str], str], value: T) -> T:
    """Returns JSON-like data with each of its texts changed, which leaves it as valid as it was."""
    changed: Any = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, list | tuple):
        changed = type(value)(each_text(change, item) for item in value)
    elif isinstance(value, dict):
        changed = {key: each_text(change, item) for key, item in value.items()}
    return cast(T, changed)


def mask_within(value: T) -> T:
    return each_text(mask, value)


def mask_bytes(content: bytes) -> bytes:
    """Whatever is not text stays as it is."""
    return mask(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
