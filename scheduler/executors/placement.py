"""Divides the nodes' GPUs and cores among workers."""

import random
import socket
from collections import Counter
from dataclasses import dataclass

from benchfleet.scheduler.executors.gpus import ChosenGpus
from benchfleet.scheduler.worker.host import machine
from benchfleet.scheduler.worker.host.machine import Topology
from benchfleet.scheduler.worker.messages import LOOPBACK, Placement
from benchfleet.schemas.device import names_card
from benchfleet.schemas.errors import UserError


@dataclass(frozen=True)
class Node:
    node_id: str
    label: str
    cpus: int
    topology: Topology
    gpus: int = 0
    card: str | None = None
    # Other GPUs, whose shares of these cores are left to other jobs.
    withheld_gpus: int = 0
    # In cores. `cpus` is already within it.
    quota: float | None = None
    address: str = LOOPBACK

    def describe(self) -> str:
        gpus = f"{self.gpus} {self.card or ''} GPU(s)" if self.gpus else "no GPU"
        quota = f" under a CPU quota of {self.quota:g}" if self.quota else ""
        cores = f"{self.capacity(smt=True)} core(s){quota}"
        return f"{self.label} has {cores} and {' '.join(gpus.split())}"

    def sockets(self, smt: bool) -> Topology:
        """With `smt`, each hardware thread counts as a core."""
        if not smt:
            return self.topology
        return [[[cpu] for core in socket for cpu in core] for socket in self.topology]

    def capacity(self, smt: bool) -> int:
        return min(self.cpus, sum(map(len, self.sockets(smt))))


@dataclass(frozen=True)
class Demand:
    """`gpu` is None when the workers may be of either kind, and GPUs are preferred."""

    gpu: bool | None = None
    workers: int | None = None
    threads: int | None = None
    device_name: str | None = None
    # Of the cases that take several workers at once.
    world_sizes: frozenset[int] = frozenset()

    def describe(self) -> str:
        kind = {True: "GPU ", False: "CPU ", None: ""}[self.gpu]
        card = f" on '{self.device_name}'" if self.device_name else ""
        threads = f" with {self.threads} thread(s) each" if self.threads else ""
        return f"{self.workers or 'at least 1'} {kind}worker(s){card}{threads}"


Place = tuple[Node, Placement]


def this_machine(gpus: ChosenGpus) -> Node:
    found, host = machine.processors(), socket.gethostname()
    # Whoever confined this job has already left the hidden cards their share.
    withheld = gpus.withheld + (0 if found.confined else gpus.hidden)
    return Node("", host, found.count, found.topology, len(gpus.ids), None, withheld, found.quota)


def place_workers(nodes: list[Node], demand: Demand) -> list[Place]:
    """Places as many workers as were asked for if they fit, and otherwise fewer or none."""
    gpu = any(node.gpus for node in nodes) if demand.gpu is None else demand.gpu
    if gpu:
        return _gpu_places(_nodes_with_the_card(nodes, demand), demand)
    nodes = [node for node in nodes if node.capacity(smt=True) >= (demand.threads or 1)]
    if demand.workers is not None:
        # Sharing a physical core is a last resort: its two threads slow each other.
        for smt in (False, True):
            capacities = [node.capacity(smt) // (demand.threads or 1) for node in nodes]
            if sum(capacities) >= demand.workers:
                counts = _deal(demand.workers, capacities, demand.world_sizes)
                return _cpu_places(nodes, counts, demand.threads, smt)
    smt = any(node.capacity(smt=False) < (demand.threads or 1) for node in nodes)
    rooms = {
        one: [n.capacity(one) // (demand.threads or 1) for n in nodes] for one in (False, True)
    }
    smt |= any(sum(rooms[False]) < size <= sum(rooms[True]) for size in demand.world_sizes)
    ranks = max((_ranks_on_a_node(size, rooms[smt]) for size in demand.world_sizes), default=1)
    wanted = (max(len(node.topology), ranks) for node in nodes)
    return _cpu_places(nodes, [*map(min, wanted, rooms[smt])], demand.threads, smt)


def _ranks_on_a_node(size: int, rooms: list[int]) -> int:
    """A node takes all of a case's ranks if it has room, and otherwise the fewest that will do."""
    if size <= max(rooms, default=0):
        return size
    return next((k for k in range(1, size) if sum(min(k, room) for room in rooms) >= size), 1)


def together_first(places: list[Place], size: int) -> list[Place]:
    """The first `size` are on one node if any has that many, and else on as few as can be."""
    counts = Counter(node.label for node, _ in places)
    if size < 2:
        return list(places)
    return sorted(places, key=lambda place: -min(size, counts[place[0].label]))


def _nodes_with_the_card(nodes: list[Node], demand: Demand) -> list[Node]:
    nodes = [node for node in nodes if node.gpus]
    if wanted := demand.device_name:
        # Ray knows only a short name, such as A100. Each worker then checks the full one.
        return [
            node
            for node in nodes
            if not node.card or names_card(node.card, wanted) or names_card(wanted, node.card)
        ]
    refuse_unlike({node.card for node in nodes if node.card})
    return nodes


def refuse_unlike(names: set[str]) -> None:
    if len(names) > 1:
        raise UserError(
            f"the workers would have unlike devices ({', '.join(sorted(names))}), whose timings "
            "cannot be compared: choose one with --device-name"
        )


def _deal(total: int, capacities: list[int], world_sizes: frozenset[int]) -> list[int]:
    """Spreads `total` over the nodes as evenly as it can, in sets that hold a case's ranks."""
    together = max(
        (size for size in world_sizes if size <= min(total, max(capacities, default=0))), default=1
    )
    places = sorted(
        ((k // together + 1) * together > capacity, k // together, node)
        for node, capacity in enumerate(capacities)
        for k in range(capacity)
    )
    counts = [0] * len(capacities)
    for *_, node in places[:total]:
        counts[node] += 1
    return counts


def _cpu_places(
    nodes: list[Node], counts: list[int], threads: int | None, smt: bool
) -> list[Place]:
    used = [(node, count) for node, count in zip(nodes, counts, strict=True) if count]
    # The same count for every worker, or their timings could not be compared.
    threads = threads or min((node.capacity(smt) // count for node, count in used), default=1)
    return [
        place for node, count in used for place in _places(node, count, threads, smt, gpu=False)
    ]


def _gpu_places(nodes: list[Node], demand: Demand) -> list[Place]:
    nodes = [node for node in nodes if len(_flat(node.sockets(smt=True))) >= (demand.threads or 1)]
    shares = (node.capacity(smt=False) // (node.gpus + node.withheld_gpus) for node in nodes)
    threads = demand.threads or max(1, min(shares, default=1))
    gpus = [node.gpus for node in nodes]
    places = []
    counts = _deal(demand.workers or sum(gpus), gpus, demand.world_sizes)
    for node, count in zip(nodes, counts, strict=True):
        smt = len(_flat(node.topology)) < threads * count
        places += _places(node, count, threads, smt, gpu=True)
    return places


def _places(node: Node, count: int, threads: int, smt: bool, gpu: bool) -> list[Place]:
    """Each worker prefers another set of cores. With more workers than sets, they take turns."""
    sockets = node.sockets(smt)
    by_socket = [_chunks(socket, threads) for socket in sockets]
    if node.quota:
        # Pods under quotas all see every core, and share no locks: they must not all take core 0.
        for of_one_socket in by_socket:
            random.Random(node.label).shuffle(of_one_socket)
    sets = _flat(by_socket)
    if len(sets) < count:
        sets = _chunks(_flat(sockets), threads)
    stride = max(1, len(sets) // max(count, 1))
    firsts = (k * stride % len(sets) for k in range(count))
    warning = None
    if node.quota and node.quota < threads * min(count, len(sets)):
        warning = (
            f"{node.label} has a CPU quota of {node.quota:g} core(s) for {count} worker(s) of "
            f"{threads} thread(s), so the kernel will throttle them, which slows their cases"
        )
    return [
        (node, Placement(node.label, sets[k:] + sets[:k], threads, gpu, warning, node.address))
        for k in firsts
    ]


def _flat(sockets: Topology) -> list[list[int]]:
    return [core for socket in sockets for core in socket]


def _chunks(cores: list[list[int]], size: int) -> list[list[int]]:
    starts = range(0, len(cores) - size + 1, size)
    return [sorted(cpu for core in cores[k : k + size] for cpu in core) for k in starts]
