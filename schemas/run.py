"""What a run stores of itself: each invocation of `run`, or else where it was copied from."""

import re
import secrets
from datetime import UTC, datetime

from pydantic import Field

from benchfleet.schemas.base import Schema
from benchfleet.schemas.errors import UserError


def new_stamp() -> str:
    """Returns a unique name that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def check_run_id(run_id: str) -> str:
    # It becomes a folder's name, and Parquet readers give `=`, or a leading `_` or `.`, a meaning.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,127}", run_id):
        raise UserError(
            f"'{run_id}' cannot be a run id: use up to 128 letters, digits and . _ + -, "
            "starting with a letter or digit"
        )
    return run_id


class Invocation(Schema):
    invocation_id: str = Field(default_factory=new_stamp)
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    partition_ids: tuple[int, ...]
    named_run: bool = False
    output: str | None = None
    # Its place among the folder's runs, if the clock was behind one that came before it.
    counts_from: datetime | None = None


class Origin(Schema):
    """`accepted` marks a run that `gate --update` made the baseline."""

    source: str
    measured_at: datetime | None = None
    stored_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    accepted: bool = False
    # Whether only some cases were accepted, so that the others are not gone from the baseline.
    has_only_some: bool = False


class Acceptance(Schema):
    """It marks cases of a run as accepted, where that run is itself part of the baseline."""

    case_ids: tuple[str, ...]
