"""Which cases a user means by NAME: a model's name, or a case id or its start."""

from collections.abc import Sequence

from benchfleet.schemas.errors import UserError, did_you_mean
from benchfleet.schemas.row import Row


def rows_named(rows: Sequence[Row], names: Sequence[str]) -> list[Row]:
    """With no names it returns every row. A model's name beats an id that starts like it."""
    chosen: set[str] = set()
    for name in names:
        found = {row.case_id for row in rows if row.model == name}
        found = found or {row.case_id for row in rows if name and row.case_id.startswith(name)}
        if not found:
            hint = did_you_mean(name, sorted({row.model for row in rows}))
            raise UserError(f"no case has the model or id '{name}'{hint}")
        chosen |= found
    return [row for row in rows if not names or row.case_id in chosen]


def one_row(rows: list[Row], name: str) -> Row:
    """If the name fits several, the error lists them."""
    row, *others = rows
    if others:
        choices = sorted(
            f"  {one.case_id}  {one.backend} {one.precision} {one.input_set or ''}".rstrip()
            + f": {one.verdict or one.status}"
            for one in rows
        )
        raise UserError("\n".join([f"'{name}' names {len(rows)} cases; give one's id:", *choices]))
    return row
