"""Waits for the nodes that a run begins on. They decide its device and its number of threads."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from benchfleet.scheduler.executors.base import Executor, Expected
from benchfleet.scheduler.executors.placement import Demand, Node, Place, place_workers
from benchfleet.schemas.errors import UserError, Warn

_LOOK_EVERY_S = 0.5
_NODES_DESCRIBED = 8


@dataclass(frozen=True)
class Room:
    """The most devices that one case can ever have in this run, and why."""

    devices: float
    why: str
    nodes_to_come: float


class NodeSearch:
    def __init__(
        self, executor: Executor[Any], wait_s: float, warn: Warn, interrupted: Callable[[], bool]
    ) -> None:
        self._executor, self._wait_s = executor, wait_s
        self._warn, self._interrupted = warn, interrupted
        self._deadline = time.monotonic() + wait_s
        self._nodes = executor.new_nodes()

    def find(self, demand: Demand, expected: Expected | None) -> list[Place]:
        """Returns at least one place unless interrupted. If there is none, it raises UserError."""
        if demand.gpu is None and expected:
            self._wait_until_device_is_known(demand, expected)
        if self._interrupted():
            return []
        places = self._wait_for_places(demand)
        if demand.gpu is None and self._wait_s and places and not (expected or self._has_gpu()):
            self._warn("no GPU has joined, so this run times CPUs; --device cuda waits for one")
        return places

    def room_for_ranks(
        self, demand: Demand, expected: Expected | None, places: list[Place]
    ) -> Room:
        """If nodes may yet join, it asks for the devices that the widest case lacks."""
        most_nodes = expected.most_nodes if expected else math.inf
        to_come = max(0, most_nodes - len(self._nodes)) if self._wait_s else 0
        if demand.workers:
            return Room(demand.workers, f"--workers is {demand.workers}", to_come)
        (_, first), widest = places[0], max(demand.world_sizes, default=0)
        if not to_come:
            each = demand.threads and not first.gpu
            why = self._existing() + (f", and each takes {demand.threads} core(s)" if each else "")
            return Room(len(places), why, to_come)
        if widest > len(places):
            self._warn(
                f"a case needs {widest} devices, and there are {len(places)}; "
                f"it waits up to {self._wait_s:g} s for more nodes"
            )
            wanted = replace(demand, gpu=first.gpu, workers=widest, threads=first.threads)
            self._executor.request(wanted)
        return Room(math.inf, "", to_come)

    def _wait_until_device_is_known(self, demand: Demand, expected: Expected) -> None:
        """The head is up first, and its CPU must not be timed in place of cards yet to join."""

        def known() -> bool:
            return self._has_gpu() or (not expected.gpus and len(self._nodes) >= expected.nodes)

        def doubt() -> str:
            if expected.gpus:
                return "the cluster file has GPU nodes, but none has joined"
            return (
                f"{len(self._nodes)} of the cluster file's {expected.nodes} nodes have joined, "
                "and only the others may have a GPU"
            )

        if not known() and self._wait_s:
            if expected.gpus:
                self._executor.request(replace(demand, gpu=True))
            self._warn(f"{doubt()}; waiting up to {self._wait_s:g} s")
        if not self._wait_until(known):
            raise UserError(
                f"{doubt()}{self._waited()}. `ray monitor cluster.yaml` shows why; "
                "to time the CPUs that are there, give --device cpu"
            )

    def _wait_for_places(self, demand: Demand) -> list[Place]:
        places = place_workers(self._nodes, demand)
        if len(places) >= (demand.workers or 1):
            return places
        if self._wait_s:
            self._warn(f"{self._shortfall(demand)}; nodes will be used as they come")
            # A request replaces the one before, so it must not give back the GPUs.
            self._executor.request(replace(demand, gpu=True) if self._on_gpus(demand) else demand)
            if self._wait_until(lambda: bool(place_workers(self._nodes, demand))):
                return place_workers(self._nodes, demand)
        raise UserError(self._shortfall(demand) + self._waited())

    def _wait_until(self, enough: Callable[[], bool]) -> bool:
        """Returns False if the time ran out."""
        while not (enough() or self._interrupted()):
            if time.monotonic() >= self._deadline:
                return False
            time.sleep(_LOOK_EVERY_S)
            self._nodes += self._executor.new_nodes()
        return True

    def _has_gpu(self) -> bool:
        return any(node.gpus for node in self._nodes)

    def _on_gpus(self, demand: Demand) -> bool:
        return self._has_gpu() if demand.gpu is None else demand.gpu

    def _shortfall(self, demand: Demand) -> str:
        return f"{demand.describe()} were asked for, but {self._existing()}"

    def _existing(self) -> str:
        described = "; ".join(map(Node.describe, self._nodes[:_NODES_DESCRIBED]))
        return described or "there is no usable node"

    def _waited(self) -> str:
        return f", after waiting {self._wait_s:g} s" if self._wait_s else ""
