"""Starts the workers' warm parents while an embedded Ray is still starting. No Ray.

It has to foresee the seats. Where it is wrong, the worker starts a parent of its own.
"""

from contextlib import ExitStack, closing
from dataclasses import replace

from scheduler.cluster.connection import Connection
from scheduler.cluster.seating import Demand, Node, seat_workers
from scheduler.process.handover import Offer
from scheduler.process.interpreter import Interpreter, Launch
from scheduler.process.scratch import Scratch
from scheduler.worker.host import locks, machine
from scheduler.worker.interpreters.runtimes import Runtimes
from scheduler.worker.messages import Brief, HeadStart


class EarlyParents:
    """`most` is the number of workers that there is work for."""

    def __init__(self, brief: Brief, demand: Demand, most: int) -> None:
        self._brief, self._demand, self._most = brief, demand, most
        self._folders, self._offer = ExitStack(), ExitStack()
        self.head_start: HeadStart | None = None

    def start(self, connection: Connection) -> None:
        scratch = self._folders.enter_context(closing(Scratch("benchfleet-toolchain-")))
        sockets = self._offer.enter_context(closing(Scratch.for_sockets()))
        self.head_start = HeadStart(sockets.path / "parents", scratch.path)
        launches = self._launches(connection, self.head_start)
        parents = [Interpreter.start(launch, scratch) for launch in launches]
        self._offer.enter_context(closing(Offer(parents, self.head_start.address)))

    def withdraw(self) -> None:
        """Ends those that no worker took. Call it before any timing."""
        self._offer.close()

    def close(self) -> None:
        self.withdraw()
        self._folders.close()

    def _launches(self, connection: Connection, head_start: HeadStart) -> list[Launch]:
        brief, gpus = replace(self._brief, environment=connection.environment), connection.gpus
        cpus, cards = len(machine.usable_cpus()), len(gpus.ids)
        node = Node("", "", cpus, machine.topology(), cards, withheld_gpus=gpus.withheld)
        seats = [seat for _, seat in seat_workers([node], self._demand)]
        launches = []
        with ExitStack() as claims:
            for number, seat in enumerate(seats[: self._most]):
                # Another job on this host may be timing on the cores that it has claimed.
                if cores := locks.claim_first(seat.core_sets, claims):
                    card = gpus.showing(gpus.ids[number]) if seat.gpu else {}
                    runtimes = Runtimes(brief, seat, cores, (brief.environment or {}) | card)
                    runtime = runtimes.of(brief.settings[0])
                    launches.append(runtimes.launch(runtime, head_start.folder))
        return launches
