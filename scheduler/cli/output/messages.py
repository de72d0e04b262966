"""What a command says on stderr."""

import sys

from benchfleet.schemas.masking import mask
from benchfleet.schemas.text import without_controls


def say(message: str) -> None:
    print(without_controls(mask(message)), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")
