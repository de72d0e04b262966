"""A worker's device, and how names in metadata, suites and flags refer to it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from benchfleet.schemas.setting import DeviceType


def canonical_name(name: str) -> str:
    return "".join(name.split()).casefold()


def names_card(partial_name: str, name: str) -> bool:
    """Says whether each word of `partial_name` is in `name`: "a10" names an A10, but no A100."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"[a-z0-9]+", text.casefold()))

    same = canonical_name(partial_name) == canonical_name(name)
    return same or words(partial_name) <= words(name)


@dataclass(frozen=True)
class NamedDevice:
    type: DeviceType
    name: str
    alias: str | None = None

    @classmethod
    def aliased(cls, type: DeviceType, name: str, aliases: Mapping[str, str]) -> "NamedDevice":
        by_name = {canonical_name(card): alias for card, alias in aliases.items()}
        return cls(type, name, by_name.get(canonical_name(name)))

    @property
    def keys(self) -> list[str]:
        """Returns the canonical names that refer to this device, most specific first."""
        return [canonical_name(key) for key in (self.name, self.alias, self.type) if key]
