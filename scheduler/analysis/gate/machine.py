"""How much of a change the machine alone may have made, going by the probe in each row."""

import math
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from statistics import fmean

from benchfleet.scheduler.analysis.gate.sides import Entry

# The probe runs under the case's own torch and variables, so other ones would move it too.
_probe_of = attrgetter("torch_version", "environment_id", "device_name", "threads")
# A model may feel a neighbour more than the probe does, and may feel one that the probe missed.
_UNSTEADINESS = 3.0
# However unsteady the machine is, a step that doubled must show.
_MOST_FOR_UNSTEADINESS = 0.4


class Machine:
    def __init__(self, run: Sequence[Entry]) -> None:
        alike = defaultdict(list)
        for entry in run:
            if entry.probe_ms:
                alike[entry.node, _probe_of(entry)].append(entry)
        self._unsteadiness = {key: _unsteadiness(entries) for key, entries in alike.items()}

    def allowance(self, old: Entry, new: Entry, is_worse: bool, has_history: bool) -> float | None:
        """Returns the factor by which to widen a band, or None if a row has no probe.

        A band from a case's history already holds the machine's usual unsteadiness.
        """
        if not (old.probe_ms and new.probe_ms):
            return None
        slower = math.log(new.probe_ms / old.probe_ms) if _probe_of(old) == _probe_of(new) else 0
        unsteady = max(self._unsteadiness[new.node, _probe_of(new)], old.probe_noise or 0)
        more = 0 if has_history else min(_UNSTEADINESS * unsteady, _MOST_FOR_UNSTEADINESS)
        return math.exp(max(0, more + (slower if is_worse else -slower)))


def is_unchanged(old: Entry, new: Entry) -> bool:
    """Says whether the imported files, the generated code and the environment are all the same."""
    columns = ("model_source", "environment_id", "code_hash" if old.code_hash else "evidence_id")
    return all(getattr(old, one) and getattr(old, one) == getattr(new, one) for one in columns)


def _unsteadiness(entries: Sequence[Entry]) -> float:
    """Joins how the probe moved within each case, and from one case to the next."""
    logs = [math.log(one.probe_ms or 1) for one in entries]
    centre = fmean(logs)
    within = fmean((one.probe_noise or 0) ** 2 for one in entries)
    return math.sqrt(within + fmean((one - centre) ** 2 for one in logs))
