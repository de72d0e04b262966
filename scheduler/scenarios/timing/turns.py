"""The one loop in which sides take turns, so that what slows the machine slows them alike."""

import random
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K")
R = TypeVar("R")


class RoundTaken(NamedTuple, Generic[K, R]):
    results: dict[K, R]
    # How many rounds have been taken, and how long they all took.
    number: int
    spent_s: float


def alternate(
    sides: Mapping[K, Callable[[], R]], shuffle: bool, clock: Callable[[], float] = time.monotonic
) -> Iterator[RoundTaken[K, R]]:
    """In each round every side has one turn. It goes on until the caller stops asking."""
    began = clock()
    for number in count(1):
        order = random.sample([*sides], len(sides)) if shuffle else sides
        results = {side: sides[side]() for side in order}
        yield RoundTaken(results, number, clock() - began)
