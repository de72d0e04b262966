"""The base class and the field types that all schemas share."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from benchfleet.schemas.text import printable

MAX_NAME_LENGTH = 1000


def _on_one_line(name: str) -> str:
    if printable(name) != name:
        raise ValueError("should have no line break or other control character")
    return name


# Strict, because YAML's `true` and `"8"` would otherwise pass for numbers.
Count = Annotated[int, Field(strict=True, gt=0, lt=2**63)]
Positive = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Share = Annotated[Positive, Field(lt=1)]
Text = Annotated[str, Field(min_length=1)]
# It becomes part of a case's id, a line of a CSV or a file's name.
Name = Annotated[Text, Field(max_length=MAX_NAME_LENGTH), AfterValidator(_on_one_line)]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def stated(self) -> dict[str, Any]:
        """Returns the fields that differ from their defaults.

        Identities are made from these, so adding a field leaves existing identities alone.
        """
        return self.model_dump(mode="json", exclude_defaults=True)


def digest(value: object, length: int) -> str:
    """Returns a hash of JSON-like data that is the same on every machine."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]
