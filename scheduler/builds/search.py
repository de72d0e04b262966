"""Bisection over steps of which some cannot be judged."""

from collections.abc import Callable


def narrow(steps: int, is_bad: Callable[[int], bool | None]) -> tuple[int, int]:
    """Returns the last good step and the first bad one. Any between them gave None.

    The first step is taken to be good, and the last to be bad.
    """
    good, bad, skipped = 0, steps - 1, set[int]()
    while untried := [step for step in range(good + 1, bad) if step not in skipped]:
        _, step = min((abs(2 * step - good - bad), step) for step in untried)
        if (found := is_bad(step)) is None:
            skipped.add(step)
        elif found:
            bad = step
        else:
            good = step
    return good, bad
