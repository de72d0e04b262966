"""Which of this machine's GPUs a run may use."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchfleet.scheduler.worker.errors import CaseEnded, InfrastructureFault
from benchfleet.scheduler.worker.host import locks, visibility
from benchfleet.scheduler.worker.host.cards import Card, first_card, nvidia_driver
from benchfleet.scheduler.worker.process.parents import lone_process
from benchfleet.schemas.errors import UserError

# The variable that hides cards, the ids that it leaves visible, and how many are installed.
VisibleGpus = tuple[str, list[str], int]

DEVICES = Path("/dev")
# NVIDIA's, AMD's, Intel's, and any under Windows.
_DEVICE_FILES = ("nvidiactl", "kfd", "dri/renderD*", "dxg")


@dataclass(frozen=True)
class GpuRequest:
    """`needed` is None where a GPU is welcome, but the CPU will do."""

    needed: bool | None = None
    count: int | None = None
    indexes: tuple[int, ...] = ()


@dataclass(frozen=True)
class ChosenGpus:
    """`variable` is the one that hides the other cards."""

    ids: tuple[str, ...] = ()
    # Those that this job could see but leaves alone, and those that it could never see.
    withheld: int = 0
    hidden: int = 0
    variable: str = ""
    # By id, where the driver tells.
    cards: dict[str, Card] = field(default_factory=dict)

    def showing(self, environment: Mapping[str, str], *ids: str) -> dict[str, str]:
        """Returns `environment` as it must be for a process to see only these cards."""
        if not (ids and self.variable):
            return dict(environment)
        # The ids already stand for whatever Intel's selector chose.
        dropped = visibility.ONEAPI if self.variable == visibility.INTEL else None
        kept = {name: value for name, value in environment.items() if name != dropped}
        return kept | {self.variable: ",".join(ids)}


def choose_gpus(
    request: GpuRequest, detect: Callable[[], VisibleGpus], held: ExitStack
) -> ChosenGpus:
    if request.needed is False:
        return ChosenGpus()
    variable, visible, installed = detect()
    shown = len(visible)
    if request.indexes:
        if max(request.indexes) >= len(visible):
            raise UserError(
                f"--device-index {max(request.indexes)} was asked for, but this machine shows "
                f"{len(visible)} GPU(s)"
            )
        visible = [visible[index] for index in sorted(set(request.indexes))]
    if request.needed and not visible:
        raise UserError("a GPU was asked for, but this machine shows none; it has --device cpu")

    # Another job knows nothing of ours, so claims are what steer the two apart.
    wanted = request.count or len(visible)
    chosen: list[str] = []
    cards = _cards_by_id(variable, visible)
    for gpu in visible:
        resource = locks.card_resource(cards[gpu].uuid if gpu in cards else gpu)
        if len(chosen) < wanted and (claim := locks.try_claim([resource])):
            held.enter_context(claim)
            chosen.append(gpu)
    chosen += [gpu for gpu in visible if gpu not in chosen][: wanted - len(chosen)]
    if not chosen:
        return ChosenGpus()
    return ChosenGpus(
        tuple(chosen), shown - len(chosen), max(0, installed - shown), variable, cards
    )


def gpus_seen_by_torch(python: str | None) -> VisibleGpus:
    """Asking takes seconds, which a machine with no card's driver is spared."""
    if not any(any(DEVICES.glob(pattern)) for pattern in _DEVICE_FILES):
        return "", [], 0
    try:
        with lone_process(python) as process:
            found = [one for one in process.commands.accelerators() if one.type != "mps"]
            built_for = process.parent.wait_until_warm().versions
    except (CaseEnded, InfrastructureFault) as error:
        raise UserError(f"cannot ask torch for this machine's GPUs: {error}") from error
    if not found:
        return "", [], 0
    variable = visibility.AMD if built_for.torch_hip else visibility.NVIDIA
    variable = visibility.INTEL if found[0].type == "xpu" else variable
    ids = visible_ids(variable, found[0].count)
    return variable, ids, max(len(ids), len([*DEVICES.glob("nvidia[0-9]*")]))


def visible_ids(variable: str, count: int) -> list[str]:
    """`count` is how many cards were found, where all the MIG instances of one may count once."""
    if (listed := visibility.listed_ids(variable, os.environ)) is None:
        return [str(index) for index in range(count)]
    return listed if count and all(one.startswith("MIG-") for one in listed) else listed[:count]


def _cards_by_id(variable: str, ids: list[str]) -> dict[str, Card]:
    """Each card is asked for alone, as its worker will see it."""
    if variable != visibility.NVIDIA:
        return {}
    with ThreadPoolExecutor() as pool:
        drivers = pool.map(nvidia_driver, (os.environ | {variable: one} for one in ids))
    found = zip(ids, map(first_card, drivers), strict=True)
    return {one: card for one, card in found if card}
