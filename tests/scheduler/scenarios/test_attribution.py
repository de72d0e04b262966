"""Which parts are named for a change, from made-up profiles."""

import random

import pytest

from benchfleet.scheduler.child.attribution.events import ProfiledEvent, parts_of_each_step
from benchfleet.scheduler.child.attribution.marks import KERNEL, MODULE, STEP
from benchfleet.scheduler.child.protocol import Part
from benchfleet.scheduler.scenarios.compare.attribution import Attribution, ProfiledPair
from benchfleet.schemas.evidence import Cause


def part(module, *operators, kind="operator", step_pass="forward"):
    return Part(kind, step_pass, tuple((module, name) for name in operators))


LAYERS = {part(f"blocks.{k}", "aten.addmm"): 0.4 for k in range(20)}
PYTHON, GUARDS = part("", "python", kind="python"), part("", "guards", kind="guards")
FUSED = part("head", "aten.add", "aten.relu", kind="kernel")
BASELINE = LAYERS | {PYTHON: 0.9, GUARDS: 0.1, FUSED: 1.0}


def causes(candidate, seed=0, graph_break=None, ratio=None):
    """Each process has a bias in each part, each round noise, and each pair its own speed."""
    draw, found = random.Random(seed), Attribution(graph_break)
    ratio = ratio or sum(candidate.values()) / sum(BASELINE.values())
    while not found.decided(ratio):
        speed = draw.uniform(1, 1.5)
        arms = [
            {one: ms * speed * draw.gauss(1, 0.02) for one, ms in arm.items()}
            for arm in (BASELINE, candidate)
        ]
        rounds = [
            tuple({one: ms * draw.gauss(1, 0.03) for one, ms in arm.items()} for arm in arms)
            for _ in range(5)
        ]
        found.pairs.append(ProfiledPair(ratio * draw.gauss(1, 0.003), rounds))
    return found.causes(ratio, baseline_ms=10)


def without(profile, gone):
    return {one: ms for one, ms in profile.items() if one != gone}


def test_one_slower_layer_is_told_from_nineteen_like_it():
    first, rest = causes(BASELINE | {part("blocks.7", "aten.addmm"): 0.7})
    assert (first.cause, first.where) == ("operator", "blocks.7: aten.addmm")
    assert (first.baseline, first.candidate) == pytest.approx((0.4, 0.7), rel=0.05)
    assert first.share_low < 1 < first.share_high
    assert (rest.cause, rest.share) == ("unknown", pytest.approx(1 - first.share))


def test_three_slower_layers_are_named_without_the_others():
    *named, _ = causes(BASELINE | {part(f"blocks.{k}", "aten.addmm"): 0.8 for k in (3, 5, 8)})
    assert sorted(one.where for one in named) == [f"blocks.{k}: aten.addmm" for k in (3, 5, 8)]


def test_an_operator_that_is_slower_everywhere_is_one_cause():
    first, _ = causes(BASELINE | dict.fromkeys(LAYERS, 0.45))
    assert first.where == "blocks.0, blocks.1, blocks.10 and 17 more: aten.addmm"
    assert (first.share, first.detail) == (pytest.approx(1, abs=0.1), "in 20 places")


def test_a_fusion_that_split_is_matched_by_its_operators():
    apart = {part("head", name, kind="kernel"): 0.9 for name in ("aten.add", "aten.relu")}
    first, _ = causes(without(BASELINE, FUSED) | apart)
    assert (first.cause, first.where) == ("kernel", "head: aten.add, aten.relu")
    assert (first.baseline, first.candidate) == pytest.approx((1, 1.8), rel=0.05)
    assert first.detail == "fused differently: 1 call(s) became 2"


def test_a_gain_beside_a_loss_has_a_negative_share():
    copy = part("head", "aten.clone", step_pass="backward")
    loss, gain, _ = causes(BASELINE | {copy: 1.5, PYTHON: 0.4})
    assert (loss.where, gain.cause) == ("head: aten.clone (backward)", "overhead")
    assert (loss.share, gain.share) == pytest.approx((1.5, -0.5), abs=0.1)


def test_an_improvement_has_a_positive_share():
    first, _ = causes(without(BASELINE, FUSED))
    assert (first.share, first.candidate) == (pytest.approx(1, abs=0.1), pytest.approx(0, abs=0.01))


def test_a_new_break_takes_the_overhead_that_it_brings():
    new_break = Cause("graph_break", "model.py:9", detail="a branch on data")
    first, _ = causes(BASELINE | {PYTHON: 1.3, GUARDS: 0.4}, graph_break=new_break)
    assert (first.cause, first.where) == ("graph_break", "model.py:9")
    assert first.share == pytest.approx(1, abs=0.1)


def test_the_profilers_own_time_shrinks_no_share():
    found, profiled = Attribution(), BASELINE | {PYTHON: 10.9}
    for k in range(6):
        slower = profiled | {FUSED: 2 + k / 1000}
        found.pairs.append(ProfiledPair(1.1, [(profiled, slower)], inflation=2))
    assert found.causes(1.1, baseline_ms=10)[0].share == pytest.approx(1, abs=0.01)


def test_a_verdict_with_no_change_behind_it_is_rarely_given_a_cause():
    named = [causes(BASELINE, seed, ratio=1.02)[:-1] for seed in range(60)]
    assert sum(map(bool, named)) <= 3


def test_on_a_card_a_part_has_the_time_of_the_kernels_that_it_launched():
    events = [
        ProfiledEvent(STEP, 0, 1000, correlation=1),
        ProfiledEvent(MODULE + "head", 10, 100, correlation=2),
        ProfiledEvent("aten::linear", 20, 90, sequence=4, correlation=3),
        ProfiledEvent("aten::addmm", 30, 80, sequence=5, correlation=4),
        ProfiledEvent("cudaLaunchKernel", 40, 50, correlation=4),
        ProfiledEvent("autograd::engine::evaluate_function: AddmmBackward0", 110, 200, 5, 5),
        ProfiledEvent("aten::mm", 120, 150, correlation=6),
        ProfiledEvent("gemm", 60, 360, correlation=4, on_device=True),
        ProfiledEvent("gemm", 360, 860, correlation=6, on_device=True),
        ProfiledEvent("cudaDeviceSynchronize", 210, 1000, correlation=1),
    ]
    (step,) = parts_of_each_step(events, [], on_device=True)
    backward = part("head", "aten.mm", step_pass="backward")
    assert step == {part("head", "aten.addmm"): 300, backward: 500, PYTHON: 200}


@pytest.mark.parametrize(("is_replayed", "python_ns"), [(False, 880), (True, 600)])
def test_in_a_step_that_launches_bound_a_slower_kernel_is_no_gain_for_python(
    is_replayed, python_ns
):
    def parts(kernel_ns):
        events = [
            ProfiledEvent(STEP, 0, 1000, correlation=1),
            ProfiledEvent(KERNEL + "0", 100, 400, correlation=2),
            ProfiledEvent("cudaLaunchKernel", 110, 130, correlation=2),
            ProfiledEvent("cuLaunchKernel", 115, 125, correlation=2),
            ProfiledEvent("triton_poi_fused", 130, 130 + kernel_ns, correlation=2, on_device=True),
            ProfiledEvent("cudaDeviceSynchronize", 900, 1000, correlation=1),
        ]
        return parts_of_each_step(events, [FUSED], True, is_replayed)[0]

    assert [parts(ns) for ns in (100, 500)] == [{FUSED: ns, PYTHON: python_ns} for ns in (100, 500)]


@pytest.mark.parametrize("module", ["head", ""])
def test_operators_that_replace_others_are_named_together_with_the_net_change(module):
    old = part(module, "aten.sdpa")
    new = {part("head", "aten.bmm"): 1.5, part("head", "aten._softmax", kind="kernel"): 2.0}
    found = Attribution()
    for wobble in (0, 0.01, -0.01) * 2:
        found.pairs.append(ProfiledPair(1.05, [(LAYERS | {old: 3 + wobble}, LAYERS | new)]))
    first, _ = found.causes(1.05, baseline_ms=11)
    assert first.detail == "aten._softmax, aten.bmm in place of aten.sdpa"
    assert (first.baseline, first.candidate) == pytest.approx((3, 3.5), rel=0.01)
    assert first.share == pytest.approx(0.91, abs=0.01)
