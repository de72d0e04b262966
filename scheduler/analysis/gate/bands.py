"""How far a figure may move and still pass."""

from typing import NamedTuple

from benchfleet.schemas.status import Verdict

MODEL_THRESHOLD = 0.07
OPERATOR_THRESHOLD = 0.5
# Upstream's CI lets a speedup fall this far short of its target.
TARGET_THRESHOLD = 0.01
# A compile's count of calls moves by far less than this from run to run.
CALLS_THRESHOLD = 0.01
NARROWEST = 0.02
FEWEST_RUNS = 3
DEFAULT_BASIS = "the default band"


class Band(NamedTuple):
    """It bounds a ratio that is above 1 when the change is for the better."""

    low: float
    high: float
    basis: str

    def verdict(self, s: float) -> Verdict:
        # Rounded, so that a change of units cannot push a figure that is on a bound across it.
        s = round(s, 12)
        return "regressed" if s < self.low else "pass" if s < self.high else "improved"


def fixed(threshold: float, basis: str) -> Band:
    return Band(round(1 - threshold, 12), round(1 + threshold, 12), basis)


MODEL_BAND = fixed(MODEL_THRESHOLD, DEFAULT_BASIS)
OPERATOR_BAND = fixed(OPERATOR_THRESHOLD, DEFAULT_BASIS)
CALLS_BAND = fixed(CALLS_THRESHOLD, DEFAULT_BASIS)
