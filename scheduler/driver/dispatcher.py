"""Decides what runs next, what is tried again and who is retired."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from benchfleet.scheduler.driver.wide_cases import Task, WideCases
from benchfleet.schemas.case import Case
from benchfleet.schemas.plan import Plan


class Result(Enum):
    DONE = auto()
    MODEL_FAILURE = auto()
    INFRASTRUCTURE_FAULT = auto()


@dataclass(frozen=True)
class Policy:
    steal: bool = True
    model_retries: int = 0
    infrastructure_retries: int = 2
    # Counted in different models, so that one model that takes its worker down retires nobody.
    faults_to_retire: int = 3


@dataclass(frozen=True)
class Decision:
    task: Task
    final: bool
    retire: bool


@dataclass
class _Backlog:
    """The unstarted models of one partition."""

    models: deque[str]
    cost_s: float


@dataclass
class _WorkerTasks:
    """What one worker has taken on."""

    backlog: _Backlog | None = None
    rest_of_model: deque[Task] = field(default_factory=deque)
    running: Task | None = None
    # The wide case of which it has a rank.
    hosting: Task | None = None
    first_lane: "_WorkerTasks | None" = None


class Dispatcher:
    def __init__(self, plan: Plan, cases: Iterable[Case], policy: Policy) -> None:
        self._policy, self._case_costs = policy, plan.wall_costs_s()
        tasks = [Task(case, plan.devices_for(case)) for case in cases]
        self.open_cases = len(tasks)
        narrow, wide = (
            [one for one in tasks if (one.devices > 1) == is_wide] for is_wide in (0, 1)
        )
        wide.sort(key=lambda task: -self._case_costs[task.case.model])
        self._wide = WideCases(wide, (task.case for task in narrow))
        self._unstarted: dict[str, deque[Task]] = {}
        # Size 1 first, since the other sizes wait for it.
        for task in sorted(narrow, key=lambda task: not task.case.setting.world_size):
            self._unstarted.setdefault(task.case.model, deque()).append(task)
        self._costs = {model: self._cost_of(own) for model, own in self._unstarted.items()}
        # Of the cases that have never been handed out.
        self._waiting_s = sum(map(self._cost_of, self._unstarted.values()))
        # For each worker with cases of its model still to start: their cost, and one more case's
        # in case the estimate is short.
        self._rest_s: dict[str, float] = {}

        owed = ([m for m in part.models if m in self._unstarted] for part in plan.partitions)
        self._backlogs = [_Backlog(deque(ms), sum(map(self._costs.__getitem__, ms))) for ms in owed]
        self._unowned = deque(sorted(self._backlogs, key=lambda backlog: -backlog.cost_s))
        self._returned: list[Task] = []
        self._workers: dict[str, _WorkerTasks] = {}
        self._idle: dict[str, None] = {}
        self._faults: dict[str, set[str]] = {}
        self._node_of: dict[str, str] = {}
        self._node_sizes: Counter[str] = Counter()
        # They had a rank of a case that met a fault, and may be lost without our knowing yet.
        self._unheard: set[str] = set()

    @property
    def workers(self) -> int:
        return len(self._workers)

    def has(self, worker: str) -> bool:
        return worker in self._workers

    def join(self, worker: str, node: str = "", beside: str = "") -> None:
        """The lanes of one worker are `beside` its first, and work on one partition together."""
        first = self._workers.get(beside)
        self._workers[worker], self._node_of[worker] = _WorkerTasks(first_lane=first), node
        self._node_sizes[node] += 1
        self._idle[worker] = None

    def heard_from(self, worker: str) -> None:
        if worker in self._unheard:
            self._unheard.remove(worker)
            self._idle[worker] = None

    def leave(self, worker: str) -> None:
        """Its work goes back to the others. If it was running a case, `finish` that first."""
        own = self._workers.pop(worker, None)
        self._idle.pop(worker, None)
        if own:
            assert own.running is None
            self._unheard.discard(worker)
            self._node_sizes[self._node_of.pop(worker)] -= 1
            self._returned += own.rest_of_model
            self._waiting_s -= self._cost_of(own.rest_of_model)
            self._rest_s.pop(worker, None)
            if own.backlog:
                self._unowned.appendleft(own.backlog)

    def running(self, worker: str) -> Task | None:
        return self._workers[worker].running if worker in self._workers else None

    def assign(self, on_one_node: int = 0) -> list[tuple[str, Task]]:
        """Gives each idle worker a case, if there is one for it. A wide one goes to its lead."""
        started, kept = self._wide.place(self._idle, self._node_of, self._node_sizes, on_one_node)
        assignments = [(task.workers[0], task) for task in started]
        for lead, task in assignments:
            self._workers[lead].running = task
            for worker in task.workers:
                self._workers[worker].hosting = task
                del self._idle[worker]
        for worker in [one for one in self._idle if one not in kept]:
            own = self._workers[worker]
            own.running = self._next_for(worker, own)
            if own.running:
                del self._idle[worker]
                own.running.workers = [worker]
                assignments.append((worker, own.running))
        return assignments

    def give_up_wider_than(self, workers: int) -> list[Task]:
        given_up = self._wide.give_up_wider_than(workers)
        self.open_cases -= len(given_up)
        return given_up

    def finish(self, worker: str, result: Result, faulty_rank: int = 0) -> Decision:
        """`worker` is the case's lead. Only the last that a task faulted on is retired."""
        own, policy = self._workers[worker], self._policy
        task, own.running = own.running, None
        assert task is not None
        self._idle[worker] = None
        for other in task.workers[1:]:
            # One that was lost meanwhile may have joined again, and have other work.
            if other in self._workers and self._workers[other].hosting is task:
                self._workers[other].hosting = None
                self._unheard.add(other)
                if result is not Result.INFRASTRUCTURE_FAULT:
                    self._faults.pop(other, None)
                    self.heard_from(other)
        worker, own.hosting = task.workers[faulty_rank], None
        faults = self._faults.setdefault(worker, set())
        if result is Result.INFRASTRUCTURE_FAULT:
            task.faulted_on.append(worker)
            faults.add(task.case.model)
            final = len(task.faulted_on) > policy.infrastructure_retries
        else:
            faults.clear()
            task.model_failures += result is Result.MODEL_FAILURE
            final = result is Result.DONE or task.model_failures > policy.model_retries

        if final:
            self.open_cases -= 1
            self._wide.note_ended(task.case)
        elif task.devices > 1:
            self._wide.put_back(task)
        else:
            self._returned.append(task)
        # The last one stays: the models may be the cause, and those that are left may be sound.
        may_go = len(self._workers) > 1 and (worker in self._idle or worker in self._unheard)
        if retire := len(faults) >= policy.faults_to_retire and may_go:
            self.leave(worker)
        return Decision(task, final, retire)

    def _next_for(self, worker: str, own: _WorkerTasks) -> Task | None:
        if own.rest_of_model:
            return self._take_from(worker)
        for index, task in enumerate(self._returned):
            if worker not in task.faulted_on or self._workers.keys() <= set(task.faulted_on):
                return self._returned.pop(index)
        if straggler := self._straggler():
            return self._take_from(straggler)
        if not self._unstarted or not (backlog := self._backlog_for(own.first_lane or own)):
            return None
        model = backlog.models.popleft()
        backlog.cost_s -= self._costs[model]
        own.rest_of_model = self._unstarted.pop(model)
        return self._take_from(worker)

    def _cost_of(self, tasks: Iterable[Task]) -> float:
        return sum(self._case_costs[task.case.model] for task in tasks)

    def _take_from(self, worker: str) -> Task:
        rest = self._workers[worker].rest_of_model
        task = rest.popleft()
        cost_s = self._case_costs[task.case.model]
        self._waiting_s -= cost_s
        self._rest_s[worker] = cost_s * (len(rest) + 1)
        if not rest:
            del self._rest_s[worker]
        return task

    def _straggler(self) -> str | None:
        """Finds the worker whose one model would go on after all the other work is done."""
        if not (self._policy.steal and self._rest_s):
            return None
        worker = max(self._rest_s, key=self._rest_s.__getitem__)
        others_s = self._waiting_s - self._cost_of(self._workers[worker].rest_of_model)
        outlasts = self._rest_s[worker] * (len(self._workers) - 1) > others_s
        return worker if outlasts or not self._unstarted else None

    def _backlog_for(self, own: _WorkerTasks) -> _Backlog | None:
        while not (own.backlog and own.backlog.models) and self._unowned:
            own.backlog = self._unowned.popleft()
        if own.backlog and own.backlog.models:
            return own.backlog
        if not self._policy.steal:
            return None
        return max((b for b in self._backlogs if b.models), key=lambda backlog: backlog.cost_s)
