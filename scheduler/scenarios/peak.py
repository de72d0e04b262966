"""The share of its device's peak that a case reached."""

from benchfleet.scheduler.child.protocol import Arithmetic, Commands
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.schemas.device import names_card

# From the makers' data sheets, without sparsity, in TFLOPS: float32, TF32 and the 16-bit types.
_KNOWN = {
    "V100 SXM2": (15.7, 15.7, 125),
    "T4": (8.1, 8.1, 65),
    "A10": (31.2, 62.5, 125),
    "A100": (19.5, 156, 312),
    "L4": (30.3, 60, 121),
    "L40S": (91.6, 183, 362),
    "H100 PCIe": (51.2, 378, 756),
    "H100 HBM3": (66.9, 494.7, 989.4),
}
_COLUMN: dict[Arithmetic, int] = {"float32": 0, "tf32": 1, "float16": 2, "bfloat16": 2}
_WITHOUT_BFLOAT16 = ("V100 SXM2", "T4")
# A worker has one device, and measures its peak once.
_measured: dict[tuple[object, ...], float] = {}


def known_peak(device_name: str, arithmetic: Arithmetic) -> float | None:
    card = next((card for card in _KNOWN if names_card(card, device_name)), None)
    # A slice has the whole card's name.
    if card is None or names_card("MIG", device_name):
        return None
    if arithmetic == "bfloat16" and card in _WITHOUT_BFLOAT16:
        return None
    return _KNOWN[card][_COLUMN[arithmetic]] * 1e12


def note_peak(attempt: Attempt, commands: Commands, arithmetic: Arithmetic) -> None:
    row = attempt.row
    if known := known_peak(attempt.device.name, arithmetic):
        row.peak_flops_per_s, row.peak_flops_source = known, "data sheet"
        return
    key = attempt.device.type, arithmetic, row.threads, attempt.runtime.python
    if key not in _measured:
        attempt.enter("measuring the peak")
        _measured[key] = commands.peak_flops(arithmetic)
    row.peak_flops_per_s, row.peak_flops_source = _measured[key], "measured"
