"""Decides which idle workers go to the cases that take several, and which wait for one."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from benchfleet.scheduler.driver.scaling import on_one_device
from benchfleet.schemas.case import Case


@dataclass
class Task:
    case: Case
    devices: int = 1
    model_failures: int = 0
    faulted_on: list[str] = field(default_factory=list)
    # While it runs, in the order of their ranks.
    workers: list[str] = field(default_factory=list)


class WideCases:
    """They go before plain cases, the widest first. A case gets all its workers or none.

    While the widest waits, the idle workers where it will first fit are kept for it.
    """

    def __init__(self, tasks: Iterable[Task], narrow: Iterable[Case]) -> None:
        self._due: dict[int, deque[Task]] = defaultdict(deque)
        # By the case at size 1 that their efficiency is measured against.
        self._after: dict[str, list[Task]] = defaultdict(list)
        self._widest = 0
        at_size_1 = {case.case_id for case in narrow if case.setting.world_size}
        for task in tasks:
            self._widest = max(self._widest, task.devices)
            timed = task.case.setting.kind == "performance"
            if timed and at_size_1 and (first := on_one_device(task.case).case_id) in at_size_1:
                self._after[first].append(task)
            else:
                self._due[task.devices].append(task)

    def put_back(self, task: Task) -> None:
        self._due[task.devices].appendleft(task)
        self._widest = max(self._widest, task.devices)

    def note_ended(self, case: Case) -> None:
        for task in self._after.pop(case.case_id, ()) if self._after else ():
            self._due[task.devices].append(task)

    def give_up_wider_than(self, workers: int) -> list[Task]:
        if workers >= self._widest:
            return []
        self._widest, given_up = workers, []
        for tasks in (*self._due.values(), *self._after.values()):
            given_up += [task for task in tasks if task.devices > workers]
            kept = [task for task in tasks if task.devices <= workers]
            tasks.clear()
            tasks.extend(kept)
        return given_up

    def place(
        self, idle: Iterable[str], node_of: Mapping[str, str], sizes: Counter[str], on_one_node: int
    ) -> tuple[list[Task], set[str]]:
        """Returns the cases that start now, and the idle workers that are kept for a waiting one.

        Some node has `on_one_node` workers, if those that are still starting are counted.
        """
        total = len(node_of)
        if not (
            widths := sorted(
                (w for w, due in self._due.items() if due and w <= total), reverse=True
            )
        ):
            return [], set()
        free: dict[str, list[str]] = defaultdict(list)
        for worker in idle:
            free[node_of[worker]].append(worker)
        started: list[Task] = []
        kept: set[str] = set()
        largest, is_first_to_wait = max(on_one_node, *sizes.values()), True
        for width in widths:
            nodes = [node for node in free if width > largest or sizes[node] >= width]
            started += self._start(width, free, nodes, width <= largest)
            if self._due[width] and is_first_to_wait:
                is_first_to_wait = False
                nearest = sorted(nodes, key=lambda node: -len(free[node]))
                for node in nearest[:1] if width <= largest else nearest:
                    kept.update(free.pop(node))
        return started, kept

    def _start(
        self, width: int, free: dict[str, list[str]], nodes: list[str], on_one_node: bool
    ) -> Iterator[Task]:
        due = self._due[width]
        # The tightest fit on one node, or else the fewest nodes.
        nodes = sorted(nodes, key=lambda node: len(free[node]), reverse=not on_one_node)
        for among in [[node] for node in nodes] if on_one_node else [nodes]:
            while due and sum(len(free[node]) for node in among) >= width:
                task = due.popleft()
                workers = [worker for node in among for worker in free[node]]
                task.workers = sorted(workers, key=task.faulted_on.count)[:width]
                for node in among:
                    free[node] = [worker for worker in free[node] if worker not in task.workers]
                yield task
