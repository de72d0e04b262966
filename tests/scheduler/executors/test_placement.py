import threading
from contextlib import ExitStack

import pytest

from benchfleet.scheduler.executors.gpus import GpuRequest, choose_gpus
from benchfleet.scheduler.executors.placement import Demand, Node, place_workers
from benchfleet.scheduler.worker.host import locks
from benchfleet.schemas.errors import UserError


def node(name="n", sockets=1, cores=4, smt=False, cpus=None, **gpus):
    total = sockets * cores
    topology = [
        [[core, core + total] if smt else [core] for core in range(s * cores, (s + 1) * cores)]
        for s in range(sockets)
    ]
    return Node(name, name, total * (1 + smt) if cpus is None else cpus, topology, **gpus)


def first_choices(nodes, **demand):
    return [(s.node, s.core_sets[0], s.threads) for _, s in place_workers(nodes, Demand(**demand))]


def test_the_default_is_a_worker_for_each_socket_and_a_thread_for_each_physical_core():
    assert first_choices([node(sockets=2, cores=2, smt=True)]) == [
        ("n", [0, 1, 4, 5], 2),
        ("n", [2, 3, 6, 7], 2),
    ]


def test_workers_get_equal_disjoint_cores_and_spread_over_nodes():
    assert first_choices([node("a"), node("b", cores=8), node("head", cpus=0)], workers=3) == [
        ("a", [0, 1], 2),
        ("a", [2, 3], 2),
        ("b", [0, 1], 2),
    ]


def test_hardware_threads_are_split_only_when_cores_run_out():
    assert first_choices([node(cores=1, smt=True)], workers=2) == [("n", [0], 1), ("n", [1], 1)]


def test_a_quota_limits_the_threads():
    assert first_choices([node(cores=64, cpus=2)]) == [("n", [0, 1], 2)]


@pytest.mark.parametrize("demand", [{"workers": 5}, {"threads": 5}, {"gpu": True}])
def test_what_does_not_fit_is_not_placed(demand):
    assert len(first_choices([node()], **demand)) < demand.get("workers", 1)


def test_gpus_are_preferred_and_divide_the_cores():
    nodes = [node("cpu"), node("gpu", cores=8, gpus=2)]
    assert first_choices(nodes) == [("gpu", [0, 1, 2, 3], 4), ("gpu", [4, 5, 6, 7], 4)]
    assert not any(placement.gpu for _, placement in place_workers(nodes, Demand(gpu=False)))


def test_gpus_that_are_left_to_other_jobs_keep_their_share_of_cores():
    assert first_choices([node(cores=8, gpus=1, withheld_gpus=3)]) == [("n", [0, 1], 2)]


def test_unlike_cards_are_refused_unless_one_is_chosen():
    nodes = [node("a", gpus=1, card="A100"), node("b", gpus=1, card="A10G")]
    with pytest.raises(UserError, match=r"A100, A10G.*--device-name"):
        first_choices(nodes)
    assert [n for n, *_ in first_choices(nodes, device_name="NVIDIA A100-SXM4-40GB")] == ["a"]


def three_visible():
    return "VISIBLE", ["4", "5", "7"], 8


def test_a_second_job_takes_another_gpu_and_a_third_shares():
    with ExitStack() as held:
        jobs = [choose_gpus(GpuRequest(count=count), three_visible, held) for count in (2, 1, 1)]
    assert [job.ids for job in jobs] == [("4", "5"), ("7",), ("4",)]


def test_a_device_index_counts_within_the_visible_gpus():
    with ExitStack() as held:
        chosen = choose_gpus(GpuRequest(indexes=(2,)), three_visible, held)
        assert chosen.showing({}, *chosen.ids) == {"VISIBLE": "7"}
        assert (chosen.withheld, chosen.hidden) == (2, 5)
        with pytest.raises(UserError, match=r"--device-index 3 .* shows 3 GPU"):
            choose_gpus(GpuRequest(indexes=(3,)), three_visible, held)


def test_a_turn_waits_for_its_holder_and_says_for_what():
    events, waiting = [], threading.Event()

    def second():
        with locks.turn(["core 90", "core 91"], lambda name: (events.append(name), waiting.set())):
            events.append("second")

    thread = threading.Thread(target=second)
    with locks.turn(["core 91"], events.append):
        thread.start()
        assert waiting.wait(30)
        events.append("first")
    thread.join()
    assert events == ["core 91", "first", "second"]
