"""A worker: owns one GPU or one set of cores, and times cases on it one at a time."""

import math
import os
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import psutil

from benchfleet.scheduler.worker import clock
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded, Crowded, InfrastructureFault
from benchfleet.scheduler.worker.host import cards, locks, visibility
from benchfleet.scheduler.worker.lanes.setups import LaneSetups
from benchfleet.scheduler.worker.links import LinkListener, RankLinks, connect
from benchfleet.scheduler.worker.messages import (
    Assignment,
    Outcome,
    Placement,
    Ready,
    Update,
    WorkerConfig,
)
from benchfleet.scheduler.worker.outbox import OWN_WORK_S, Outbox
from benchfleet.scheduler.worker.ranks.host import RankHost
from benchfleet.scheduler.worker.setup import Setup
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.failure import Failure
from benchfleet.schemas.plan import ranks_of

_STOP_TIMEOUT_S = 10


class Worker:
    def __init__(self) -> None:
        self._outbox = Outbox()
        self._held = ExitStack()
        self._busy = threading.Lock()
        self._setup: Setup | None = None
        self._lanes: LaneSetups | None = None

    def start(self, placement: Placement, config: WorkerConfig) -> Ready:
        """Pays the once-per-machine costs. Raises UserError if it cannot do the work here."""
        seen = visibility.showing(
            config.environment or os.environ, visibility.visibility_in(os.environ)
        )
        driver = cards.nvidia_driver(seen) if placement.gpu else None
        core_sets = cards.nearest_first(placement.core_sets, cards.first_card(driver))
        cores = locks.claim_first(core_sets, self._held) or placement.core_sets[0]
        self._setup = Setup(config, placement, cores, self._outbox, driver)
        try:
            # Its card's lock goes by a name that only torch may know.
            with self._turn(on_card=False) as setup:
                setup.find_card()
            with self._turn() as setup:
                if config.method.lanes > 1:
                    self._lanes = LaneSetups(setup, self._turn)
                setup.prepare(self._lanes.other_parents if self._lanes else ())
        except Crowded as cause:
            raise UserError(f"{placement.node}: {cause}") from None
        if not config.link_key:
            return setup.ready
        try:
            listener = LinkListener(placement.address, config.link_key, self._host_a_rank)
        except OSError as error:
            raise UserError(
                f"{placement.node} cannot listen on {placement.address}: {error}"
            ) from None
        self._held.enter_context(closing(listener))
        return replace(setup.ready, link=listener.address)

    def reconfigure(self, config: WorkerConfig) -> None:
        """Later cases get this one's method, limits and zoos. The warm parents are kept."""
        assert self._setup is not None
        self._setup.take(config)

    def run(self, assignment: Assignment, scenario: Callable[[Attempt], None]) -> Outcome:
        """The scenario fills the attempt's row, and raises CaseEnded for any status but `ok`."""
        assert self._setup is not None
        if self._lanes:
            return self._lanes.run(assignment, partial(self._attempt, assignment, scenario))
        return self._attempt(assignment, scenario, self._setup)

    def _attempt(
        self, assignment: Assignment, scenario: Callable[[Attempt], None], setup: Setup
    ) -> Outcome:
        has_ranks = ranks_of(assignment.case, setup.config.comparison) is not None
        with ExitStack() as held:
            if not (has_ranks or self._lanes):
                held.enter_context(self._turn())
            attempt = Attempt(setup, assignment)
            try:
                if has_ranks:
                    held.enter_context(self._leading(attempt))
                scenario(attempt)
            except CaseEnded as ended:
                return attempt.outcome(ended.failure)
            except (InfrastructureFault, OSError, psutil.Error) as fault:
                outcome = attempt.outcome(Failure("crashed", str(fault)), fault=True)
                return replace(outcome, faulty_rank=getattr(fault, "rank", 0))
            except Exception as error:
                # Such as a time of zero, or a count too large to store.
                attempt.supervision.log.add(traceback.format_exc().encode(errors="replace"))
                return attempt.outcome(Failure("failed", f"its results are unusable: {error}"))
            return attempt.outcome()

    def next_update(self, pause_s: float = 0) -> Update:
        return self._outbox.take(pause_s)

    def stop(self) -> None:
        """Returns once every process and folder is gone, even if a case was running."""
        if self._setup:
            every = [*(self._lanes.other_parents if self._lanes else ()), self._setup.parents]
            for parents in every:
                parents.abandon()
            for parents in every if self._busy.acquire(timeout=_STOP_TIMEOUT_S) else ():
                parents.close()
        self._held.close()

    @contextmanager
    def _leading(self, attempt: Attempt) -> Iterator[None]:
        """The lead hosts rank 0 in the same way as the other workers host theirs."""
        setup, others = attempt.setup, attempt.assignment.other_ranks
        attempt.enter("waiting for its devices")
        with ExitStack() as held:
            ours, theirs = Pipe()
            host = threading.Thread(target=self._host_a_rank, args=[theirs, True], daemon=True)
            host.start()
            held.callback(host.join)
            connections = [held.enter_context(ours)]
            for rank, address in enumerate(others, start=1):
                connections.append(
                    held.enter_context(connect(rank, address, setup.config.link_key))
                )
            setup.links = RankLinks(connections)
            held.callback(setattr, setup, "links", None)
            setup.links.take_turns()
            attempt.supervision.started = clock.now()
            yield

    def _host_a_rank(self, connection: Connection, is_lead: bool = False) -> None:
        assert self._setup is not None
        with connection:
            RankHost(self._setup, connection, self._locked, self._busy, is_lead).serve()

    def _locked(self, resources: list[str]) -> AbstractContextManager[None]:
        def say_so(resource: str) -> None:
            assert self._setup is not None
            self._outbox.notice(
                f"waiting for {resource} on {self._setup.placement.node}: another worker or job is "
                "timing on it, so they take turns"
            )

        return locks.turn(resources, say_so)

    @contextmanager
    def _turn(self, on_card: bool = True) -> Iterator[Setup]:
        setup = self._setup
        assert setup is not None
        resources = setup.resources() if on_card else locks.core_resources(setup.cores)
        with self._locked(resources), self._busy:
            self._outbox.expect(OWN_WORK_S)
            try:
                yield setup
            finally:
                self._outbox.expect(math.inf)
