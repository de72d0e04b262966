"""Cases that moved together on one night, and what they have in common."""

from collections import defaultdict
from collections.abc import Sequence

from benchfleet.scheduler.analysis.gate.outcome import Judged
from benchfleet.schemas.identity import setting_label

_FEWEST = 3
_PLACES = {"node": "node", "device_name": "device", "worker": "worker"}


def add_groups(cases: Sequence[Judged]) -> None:
    """Call it once the cases have their causes."""
    together = defaultdict(list)
    for case in cases:
        if case.since and case.finding.verdict in ("regressed", "improved", "broken"):
            together[case.finding.verdict, case.since].append(case)
    for (verdict, since), members in together.items():
        if len(members) >= _FEWEST:
            shared = "; ".join(_shared(members, cases)) or "nothing that is stored"
            for case in members:
                case.group = f"{len(members)} cases {verdict} in {since}, and share {shared}"


def _shared(members: list[Judged], cases: Sequence[Judged]) -> list[str]:
    """A place or a setting counts only if some other case does not have it."""
    causes = [
        {(c.cause, c.where): c for c in case.causes if c.cause != "unknown"} for case in members
    ]
    common = [cause for key, cause in causes[0].items() if all(key in one for one in causes)]
    found = [str(cause) for cause in common[:2]]
    for column, word in _PLACES.items():
        values = {getattr(case.entry, column) for case in members}
        if len(values) == 1 < len({getattr(case.entry, column) for case in cases}) and all(values):
            found.append(f"the {word} {values.pop()}")
    words = [{*setting_label(case.entry).split()} for case in cases]
    telling = set.intersection(*({*setting_label(case.entry).split()} for case in members))
    return found + sorted(telling - set.intersection(*words))
