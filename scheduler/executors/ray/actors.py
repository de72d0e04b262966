"""The executor itself. Every reply of an actor, and every death, becomes an event."""

import pickle
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from benchfleet.scheduler.executors.base import (
    STOP_TIMEOUT_S,
    Event,
    Executor,
    Lost,
    Placed,
    WorkerService,
)
from benchfleet.scheduler.executors.gpus import ChosenGpus
from benchfleet.scheduler.executors.placement import Demand, Node, Place, this_machine
from benchfleet.scheduler.executors.ray import launcher
from benchfleet.scheduler.worker.host import machine
from benchfleet.scheduler.worker.messages import (
    Assignment,
    Outcome,
    Placement,
    Update,
    WorkerConfig,
)
from benchfleet.schemas.errors import Warn

_FEW_WORKERS, _PAUSE_PER_WORKER_S, _LONGEST_PAUSE_S = 4, 0.2, 3.0
_SURVEY_TIMEOUT_S = 120
_CARD_PREFIX = "accelerator_type:"
_NODE_LABEL = "ray.io/node-id"
_WAIT_FOR_AUTOSCALER_S = 600.0


class WorkerActor(WorkerService):
    """Under this name it shows in Ray's dashboard, and in `ps`."""

    def run_pickled(self, assignment: bytes) -> Outcome:
        """Ray's own pickler would take an eighth of the driver's time."""
        return self.run(pickle.loads(assignment))


class RayExecutor(Executor[Any]):
    """An embedded Ray has the user's `environment`, and the `gpus` that were chosen for it."""

    def __init__(
        self, environment: dict[str, str] | None, gpus: ChosenGpus | None, warn: Warn
    ) -> None:
        super().__init__()
        self.environment, self._gpus, self._warn = environment, gpus, warn
        if gpus is None and launcher.may_grow():
            self.default_wait_s = _WAIT_FOR_AUTOSCALER_S
        self._class: Any = ray.remote(WorkerActor)
        self._config: Any = None
        self._seen_nodes: set[str] = set()
        self._placed: set[str] = set()
        self._requested = False
        self._group: PlacementGroup | None = None
        # For each worker that is in it, its bundle.
        self._bundles: dict[str, int] = {}

    def new_nodes(self) -> list[Node]:
        found = [n for n in ray.nodes() if n["Alive"] and n["NodeID"] not in self._seen_nodes]
        self._seen_nodes.update(node["NodeID"] for node in found)
        if self._gpus:
            here, withheld = machine.processors(), this_machine(self._gpus).withheld_gpus
            return [_node(n, n["NodeManagerHostname"], here, withheld) for n in found]

        survey = ray.remote(num_cpus=0, max_retries=0)(machine.processors)
        surveys = [survey.options(scheduling_strategy=_on(n["NodeID"])).remote() for n in found]
        nodes = []
        for node, result in zip(found, surveys, strict=True):
            # One host can hold several nodes.
            label = f"{node['NodeManagerHostname']}:{node['NodeID'][:8]}"
            try:
                nodes.append(_node(node, label, ray.get(result, timeout=_SURVEY_TIMEOUT_S)))
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                self._warn(f"{label} is left out; is this benchfleet installed there? {cause}")
        return sorted(nodes, key=lambda node: node.label)

    def is_alive(self, node: Node) -> bool:
        return any(one["Alive"] and one["NodeID"] == node.node_id for one in ray.nodes())

    def request(self, demand: Demand) -> None:
        bundle = {"GPU": 1} if demand.gpu else {"CPU": demand.threads or 1}
        request_resources(bundles=[bundle] * (demand.workers or 1))
        self._requested = True

    def reserve(self, places: dict[str, Place]) -> None:
        needs = [_needs(*place) for place in places.values()]
        self._group = placement_group(
            [{name: amount for name, amount in one.items() if amount} for one in needs],
            strategy="PACK",
            bundle_label_selector=[{_NODE_LABEL: node.node_id} for node, _ in places.values()],
        )
        self._bundles = {worker: bundle for bundle, worker in enumerate(places)}

    def release(self, worker: str) -> None:
        if self._bundles.pop(worker, None) is not None and self._group and not self._bundles:
            remove_placement_group(self._group)

    def start(self, worker: str, node: Node, placement: Placement, config: WorkerConfig) -> None:
        # Every worker gets the same, and it may hold a zoo.
        self._config = self._config or ray.put(config)
        needs, where = _needs(node, placement), _on(node.node_id)
        if self._group and worker in self._bundles:
            where = PlacementGroupSchedulingStrategy(self._group, self._bundles[worker])
        actor = self.handles[worker] = self._class.options(
            num_cpus=needs["CPU"],
            num_gpus=needs["GPU"],
            # A thread for each case, one that waits for updates, and one that is free to stop them.
            max_concurrency=config.method.lanes + 2,
            scheduling_strategy=where,
            # Ray would run it at nice 15, and its cases with it.
            runtime_env={"env_vars": {"RAY_worker_niceness": "0"}},
        ).remote()
        self._await(worker, actor.placed.remote())
        self._await(worker, actor.start.remote(placement, self._config))
        self._await(worker, actor.next_update.remote())

    def run(self, worker: str, assignment: Assignment) -> None:
        self._await(worker, self.handles[worker].run_pickled.remote(pickle.dumps(assignment)))

    def next_event(self, timeout_s: float) -> tuple[str, Event] | None:
        match heard := super().next_event(timeout_s):
            case worker, Update():
                self._await(worker, self.handles[worker].next_update.remote(self._pause_s))
            case worker, Placed():
                self._placed.add(worker)
        return heard

    @property
    def _pause_s(self) -> float:
        """Each update costs the driver a millisecond, so in a large fleet they come less often."""
        return min(_LONGEST_PAUSE_S, _PAUSE_PER_WORKER_S * max(0, len(self.handles) - _FEW_WORKERS))

    def kill(self, worker: str) -> None:
        self._placed.discard(worker)
        ray.kill(self.handles.pop(worker))

    def close(self) -> None:
        stops = [self.handles[worker].stop.remote() for worker in self._placed]
        with suppress(ray.exceptions.RayError):
            ray.wait(stops, num_returns=len(stops), timeout=STOP_TIMEOUT_S)
        for worker in list(self.handles):
            self.kill(worker)
            self.release(worker)
        if self._requested:
            request_resources(bundles=[])

    def _await(self, worker: str, result: Any) -> None:
        actor = self.handles[worker]

        def deliver(future: Future[Event]) -> None:
            error = future.exception()
            self.deliver(worker, actor, Lost(_cause(error)) if error else future.result())

        result.future().add_done_callback(deliver)


def _node(node: dict[str, Any], label: str, found: machine.Processors, withheld: int = 0) -> Node:
    resources = node["Resources"]
    cards = (key.removeprefix(_CARD_PREFIX) for key in resources if key.startswith(_CARD_PREFIX))
    cpus, gpus = (int(resources.get(name, 0)) for name in ("CPU", "GPU"))
    cpus, card = min(cpus, found.count), next(cards, None)
    node_id, address = node["NodeID"], node["NodeManagerAddress"]
    return Node(node_id, label, cpus, found.topology, gpus, card, withheld, found.quota, address)


def _needs(node: Node, placement: Placement) -> dict[str, float]:
    if not placement.gpu:
        return {"CPU": placement.threads, "GPU": 0}
    return {"CPU": min(placement.threads, node.cpus / node.gpus), "GPU": 1}


def _on(node_id: str) -> Any:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _cause(error: BaseException) -> str:
    if isinstance(error, ray.exceptions.RayTaskError):
        return str(error.cause) or repr(error.cause)
    # Only the last line of Ray's message is about this death; the rest is general advice.
    node_died = "node" in str(error).strip().splitlines()[-1].partition(".")[0]
    return "its node died" if node_died else "its actor died"
