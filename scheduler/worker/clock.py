"""A clock for time limits. It stands still while this process is frozen, as in a paused container.

No system call tells of a freeze, so a thread looks at the time twice a second, and a long gap
between two looks is taken for one.
"""

import os
import threading
import time

_LOOK_EVERY_S = 0.5
_SHORTEST_FREEZE_S = 1.5


class _FreezeWatch:
    def __init__(self) -> None:
        self._lock, self._looked_at, self._frozen_s = threading.Lock(), time.monotonic(), 0.0
        threading.Thread(target=self._keep_looking, daemon=True).start()

    def look(self) -> tuple[float, float]:
        """Returns the time, and how much of it was spent frozen."""
        with self._lock:
            before, self._looked_at = self._looked_at, time.monotonic()
            if (gap_s := self._looked_at - before) > _SHORTEST_FREEZE_S:
                self._frozen_s += gap_s
            return self._looked_at, self._frozen_s

    def _keep_looking(self) -> None:
        while True:
            time.sleep(_LOOK_EVERY_S)
            self.look()


# By process, since a thread does not survive a fork.
_watches: dict[int, _FreezeWatch] = {}


def _look() -> tuple[float, float]:
    watch = _watches.get(os.getpid()) or _watches.setdefault(os.getpid(), _FreezeWatch())
    return watch.look()


def now() -> float:
    time_s, frozen = _look()
    return time_s - frozen


def frozen_s() -> float:
    """This is the total since this process first asked."""
    return _look()[1]
