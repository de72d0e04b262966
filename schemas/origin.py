"""Where a run came from, when no plan was executed in its folder."""

from datetime import UTC, datetime

from pydantic import Field

from schemas.base import Schema


class Origin(Schema):
    """`accepted` marks a run that `gate --update` made the baseline."""

    source: str
    measured_at: datetime | None = None
    stored_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    accepted: bool = False
