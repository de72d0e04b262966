"""The device code, against fakes of the hardware that is absent."""

from types import SimpleNamespace

import pytest
import torch

from benchfleet.scheduler.child.devices import Cpu, Cuda, Mps, Xpu
from benchfleet.scheduler.child.measure.observation import Observer
from benchfleet.scheduler.child.measure.timing import time_steps
from benchfleet.scheduler.child.protocol import Spec


class FakeCard:
    """Like torch.cuda: work is queued, and counts only once it has been waited for."""

    def __init__(self):
        self.calls, self.allocated, self.peak, self.queued_ms, self.now_ms = [], 1000, 9999, 0, 0
        self.workspace, card = 0, self

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing
                self.at = None

            def record(self):
                card.calls.append("create" if self.at is None else "mark")
                self.at = card.now_ms + card.queued_ms

            def elapsed_time(self, end):
                assert end.at <= card.now_ms, "the event has not happened yet"
                return end.at - self.at

        self.Event = Event

    def step(self, temporary=0):
        self.calls.append("step")
        self.queued_ms += 7
        self.peak = max(self.peak, self.allocated + temporary)

    def synchronize(self):
        self.calls.append("sync")
        self.now_ms, self.queued_ms = self.now_ms + self.queued_ms, 0

    def reset_peak_memory_stats(self):
        self.peak = self.allocated

    def memory_allocated(self):
        return self.allocated

    current_allocated_memory = memory_allocated

    def max_memory_allocated(self):
        return self.peak

    def get_device_properties(self, index):
        return SimpleNamespace(name="Fake V100", uuid="1234")

    def device_count(self):
        return 1

    def is_bf16_supported(self, including_emulation):
        return including_emulation

    def is_tf32_supported(self):
        return False

    def clear_workspace(self):
        self.allocated, self.workspace = self.allocated - self.workspace, 0


@pytest.fixture
def card(monkeypatch):
    fake = FakeCard()
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", fake.clear_workspace, False)
    return fake


@pytest.mark.parametrize("kind", [Cuda, Xpu])
def test_a_timed_step_is_waited_for_and_has_no_event(kind, card):
    reply = time_steps(card.step, 2, kind(card))
    assert card.calls == ["sync", *["step", "sync"] * 2]
    assert (len(reply.samples_ms), reply.device_samples_ms) == (2, [])


def test_a_marked_step_has_events_that_were_created_before_it(card):
    with (device := Cuda(card)).marking_steps():
        assert time_steps(card.step, 2, device).device_samples_ms == [7, 7]
    assert card.calls == [*["create"] * 4, "sync", *["mark", "step", "mark", "sync"] * 2]


def test_a_replayed_collective_is_known_by_its_kernel(card, monkeypatch):
    def event(name, device, start_ns):
        fields = {"name": name, "start_ns": start_ns, "duration_ns": 1000}
        fields |= {"device_type": SimpleNamespace(name=device), "is_user_annotation": False}
        return SimpleNamespace(**{key: lambda x=x: x for key, x in fields.items()})

    events = [event("the watched step", "CPU", 0), event("cudaGraphLaunch", "CPU", 10)]
    events += [event("gemm", "CUDA", 20), event("ncclDevKernel_AllReduce_Sum_f32", "CUDA", 2000)]
    monkeypatch.setattr(Cuda, "profile", lambda _, work: events)
    _, unhidden_s, (name,) = Cuda(card).watch_collectives(card.step, print)
    assert (unhidden_s, "reduce" in name) == (pytest.approx(1e-6), True)


def cudnns_rnn(x):
    weights = [x.new_empty(4, 4) for _ in range(2)]
    state, sizes = x.new_empty(1, 2, 4), (1, 4, 0, 1)
    torch._cudnn_rnn(x, weights, 2, None, state, None, *sizes, False, 0.0, False, False, [], None)


@pytest.mark.parametrize(
    ("work", "tf32", "arithmetic"),
    [
        (cudnns_rnn, None, "tf32"),
        (cudnns_rnn, False, "float32"),
        (lambda x: torch.conv1d(x, x), None, "tf32"),
        (lambda x: x @ x.mT, None, "float32"),
    ],
)
def test_only_cudnn_takes_tf32_unasked(work, tf32, arithmetic):
    with Observer() as seen:
        work(torch.empty(3, 2, 4, device="meta"))
    assert seen.arithmetic(Spec(device="cuda", tf32=tf32)) == arithmetic


@pytest.mark.parametrize("kind", [Cuda, Xpu])
def test_a_peak_forgets_compilation_and_what_was_already_held(kind, card):
    assert kind(card).peak_during(lambda: card.step(temporary=300)) == 300
    facts = kind(card).facts()
    assert (facts.name, facts.uuid, facts.native_dtypes) == ("Fake V100", "1234", ["float16"])


def test_cublas_workspace_counts_on_both_sides(card):
    def step():
        card.allocated += 0 if card.workspace else 50
        card.workspace = 50
        card.step(temporary=300)

    step()
    assert Cuda(card).peak_during(step) == 350


def test_why_tf32_is_not_in_effect(card, monkeypatch):
    assert Cuda(card).why_no_tf32() == "the card does not have it"
    card.is_tf32_supported = lambda: True
    assert Cuda(card).why_no_tf32() is None
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert Cuda(card).why_no_tf32() == "NVIDIA_TF32_OVERRIDE is 0"


def test_a_torch_without_get_capabilities_still_knows_its_cpu(monkeypatch):
    older = SimpleNamespace(
        _is_avx512_bf16_supported=lambda: False,
        _is_amx_tile_supported=lambda: True,
        _is_amx_fp16_supported=lambda: False,
    )
    monkeypatch.setattr(torch, "cpu", older)
    assert Cpu().facts().native_dtypes == ["bfloat16"]


def test_mps_synchronises_and_counts_what_a_step_returns(card):
    assert time_steps(card.step, 1, Mps(card)).device_samples_ms == []
    assert card.calls == ["sync", "step", "sync"]
    assert Mps(card).peak_during(lambda: setattr(card, "allocated", 1500)) == 500


@pytest.mark.parametrize(
    ("fields", "used"),
    [
        ({"device": "cuda"}, True),
        ({"device": "cpu"}, False),
        ({"device": "cuda", "cudagraphs": False, "compile_mode": "reduce-overhead"}, False),
        ({"device": "cuda", "compile_mode": "max-autotune-no-cudagraphs"}, False),
        ({"device": "cuda", "workload": "operator"}, True),
        ({"device": "cuda", "workload": "operator", "mode": "training"}, False),
    ],
)
def test_when_cudagraphs_are_on(fields, used):
    assert Spec(**fields).uses_cudagraphs == used
