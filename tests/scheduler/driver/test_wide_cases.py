"""Cases that take several workers, in the dispatcher, the placement and the plan."""

import random
from collections import Counter

import pytest

from benchfleet.scheduler.driver.dispatcher import Dispatcher, Policy, Result
from benchfleet.scheduler.driver.scaling import Scaling
from benchfleet.scheduler.executors.placement import Demand, Node, place_workers, together_first
from benchfleet.scheduler.worker.links import RankPlace, doubts_of_sharing
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import Setting
from tests.support.commands import planned_cases
from tests.support.stores import make_plan


def dispatcher(models, sizes, nodes, **policy):
    """`nodes` has a letter for each worker: its node's."""
    plan = make_plan(list(models), settings=[Setting(world_size=size) for size in sizes])
    made = Dispatcher(plan, plan.cases, Policy(**policy))
    for number, node in enumerate(nodes):
        made.join(f"{node}{number}", node)
    return made


def started(dispatcher):
    return [task.workers for _, task in dispatcher.assign()]


def test_a_case_stays_on_one_node_where_it_fits_and_else_takes_the_fewest():
    assert started(dispatcher("m", [2], "abb")) == [["b1", "b2"]]
    assert started(dispatcher("mn", [2], "abb")) == [["b1", "b2"]]
    assert started(dispatcher("m", [3], "abcc")) == [["c2", "c3", "a0"]]
    assert dispatcher("m", [2], "ab").assign(on_one_node=2) == [], "a worker is still starting"


def test_other_sizes_wait_for_size_1_and_plain_cases_do_not_starve_them():
    d = dispatcher("mnop", [2, 1], "aa")
    assert started(d) == [["a0"], ["a1"]]
    d.finish("a0", Result.DONE)
    assert started(d) == [], "its worker went to another case"
    d.finish("a1", Result.DONE)
    assert started(d) == [["a0", "a1"]]


def test_workers_that_a_waiting_case_cannot_use_go_on_working():
    d = dispatcher("mnop", [2, 1], "aab")
    started(d)
    d.finish("b2", Result.DONE)
    assert started(d) == [["b2"]]


def test_after_a_fault_a_worker_gets_no_rank_until_it_is_heard_from():
    d = dispatcher("m", [2], "aa")
    started(d)
    assert d.finish("a0", Result.INFRASTRUCTURE_FAULT, faulty_rank=1).task.faulted_on == ["a1"]
    assert started(d) == []
    d.heard_from("a1")
    assert started(d) == [["a0", "a1"]]


def test_the_worker_that_is_retired_is_the_faulty_ranks():
    d = dispatcher("mnop", [2], "aa", infrastructure_retries=0)
    for _ in range(3):
        ((lead, task),) = d.assign()
        decision = d.finish(lead, Result.INFRASTRUCTURE_FAULT, task.workers.index("a1"))
        d.heard_from("a1")
    assert decision.retire and decision.task.faulted_on == ["a1"] and d.workers == 1
    assert [task.case.model for task in d.give_up_wider_than(1)] == ["p"] and not d.open_cases


@pytest.mark.parametrize("seed", range(60))
def test_under_random_faults_no_worker_has_two_cases_and_every_case_ends_once(seed):
    draw = random.Random(seed)
    sizes, nodes = draw.sample([None, 1, 2, 3, 5, 9], 4), draw.choices("abc", k=6)
    d = dispatcher("mnop", sizes, nodes, steal=draw.random() < 0.5, faults_to_retire=99)
    ended = Counter(task.case.case_id for task in d.give_up_wider_than(6))
    running = {}
    while d.open_cases:
        for lead, task in d.assign():
            assert {*task.workers}.isdisjoint(w for one in running.values() for w in one.workers)
            assert len({*task.workers}) == (task.case.setting.world_size or 1)
            running[lead] = task
        assert running, "work is left, yet every worker is idle"
        task = running.pop(lead := draw.choice(sorted(running)))
        result, rank = draw.choices(list(Result), [5, 1, 2])[0], draw.randrange(task.devices)
        ended[task.case.case_id] += d.finish(lead, result, rank).final
        if result is Result.INFRASTRUCTURE_FAULT:
            d.leave(lost := task.workers[rank])
            d.join(lost, lost[0])
        for worker in task.workers:
            d.heard_from(worker)
    assert list(ended.values()) == [1] * 16


def node(label, cores, gpus=0, threads=1):
    topology = [[[core + k * cores for k in range(threads)] for core in range(cores)]]
    return Node(label, label, cores * threads, topology, gpus)


@pytest.mark.parametrize(
    ("nodes", "sizes", "demand", "expected"),
    [
        ([node("a", 2)], {2, 4}, {}, "a1 a1"),
        ([node("a", 8)], {2, 4}, {}, "a2 a2 a2 a2"),
        ([node("a", 2)], {4}, {}, "a2"),
        ([node("a", 4)], {4}, {"threads": 2}, "a2"),
        ([node("a", 4), node("b", 4)], {6}, {}, "a1 a1 a1 b1 b1 b1"),
        ([node("a", 2), node("b", 2)], {2}, {"workers": 2}, "a1 a1"),
        ([node("a", 4, gpus=1), node("b", 4, gpus=2)], {2}, {"workers": 2}, "b2 b2"),
        ([node("a", 4, gpus=1), node("b", 4, gpus=2)], {2}, {}, "b2 b2 a2"),
    ],
)
def test_cores_are_divided_so_that_the_widest_case_fits(nodes, sizes, demand, expected):
    places = place_workers(nodes, Demand(world_sizes=frozenset(sizes), **demand))
    places = together_first(places, min(max(sizes), len(places)))
    assert " ".join(f"{one.node}{one.threads}" for _, one in places) == expected
    cores = [(one.node, core) for _, one in places for core in one.core_sets[0]]
    assert len(cores) == len(set(cores))


def test_ranks_that_share_a_core_are_in_doubt():
    def place(machine, core, physical):
        return RankPlace("", "", "", [core], machine, [physical], [], "", None, machine, "lo")

    assert doubts_of_sharing([place("a", 0, 0), place("a", 1, 1), place("b", 0, 0)]) == []
    assert "0 and 1 share a core" in doubts_of_sharing([place("a", 0, 0)] * 2)[0].text
    assert (
        "share a physical core" in doubts_of_sharing([place("a", 0, 0), place("a", 4, 0)])[0].text
    )


def test_partitions_weigh_device_time(zoo, tmp_path):
    zoo.add("a", metadata="cost_s: 10")
    _, plan = planned_cases(tmp_path, "--zoo", zoo, "--world-size", "1,4")
    assert plan["partitions"][0]["estimated_s"] == 50


def test_efficiency_is_only_against_a_like_size_1():
    plan = make_plan(["m"], settings=[Setting(world_size=1), Setting(world_size=4)])

    def filled(**changes):
        scaling, rows = Scaling(plan), []
        for case, own in zip(plan.cases, (changes, {"throughput_per_s": 300}), strict=True):
            columns = {"status": "ok", "throughput_per_s": 100, "threads": 2} | own
            columns |= case.setting.columns("cpu")
            rows.append(Row(run_id="", case_id=case.case_id, model="m", **columns))
            scaling.fill(rows[-1])
        return [row.scaling_efficiency for row in rows], rows[1].suspect

    assert filled() == ([1, 0.75], None)
    assert filled(threads=1) == ([1, None], None)
    assert filled(status="failed", reason="no") == ([None, None], None)
    assert (
        "size 1 that is in doubt: busy" in filled(suspect=["busy"], doubts=["busy_machine"])[1][0]
    )
