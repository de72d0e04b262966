import pytest

from benchfleet.scheduler.worker.host.gpu_monitor import GpuMonitor, Unavailable, gpu_state
from tests.support.nvml import FakeNvml, watch_as_a_card


def test_the_fake_has_only_what_the_real_library_has():
    import pynvml

    assert [name for name in vars(FakeNvml) if name[0] != "_" and not hasattr(pynvml, name)] == []


def test_an_idle_card_is_not_throttled_and_what_it_cannot_say_is_null():
    state = gpu_state([GpuMonitor("1234", FakeNvml()).read(own_processes=1)])
    assert (state.suspect, state.gpu_clock_mhz, state.gpu_power_w) == ([], 1410, None)
    with pytest.raises(Unavailable, match="not found"):
        GpuMonitor("other", FakeNvml())


def test_a_power_cap_is_recorded_and_casts_no_doubt():
    state = gpu_state([GpuMonitor("1234", FakeNvml(throttling=0x04)).read(own_processes=1)])
    assert (state.gpu_throttle_reasons, state.gpu_power_limit_w) == (["power_cap"], 400)
    assert state.suspect == []


@pytest.mark.parametrize("binding_has_the_new_name", [True, False])
def test_an_older_driver_gives_its_throttling_by_the_older_name(
    monkeypatch, binding_has_the_new_name
):
    def not_found(self, card):
        raise self.NVMLError("Function Not Found")

    monkeypatch.setattr(FakeNvml, "nvmlDeviceGetCurrentClocksEventReasons", not_found)
    if not binding_has_the_new_name:
        monkeypatch.delattr(FakeNvml, "nvmlDeviceGetCurrentClocksEventReasons")
    (nvml := FakeNvml()).nvmlDeviceGetCurrentClocksThrottleReasons = lambda card: 0x40
    assert GpuMonitor("1234", nvml).read(own_processes=1).throttling == 0x40


def test_a_list_of_processes_without_our_own_says_nothing_of_others():
    reading = GpuMonitor("1234", FakeNvml(processes=1)).read(own_processes=2)
    assert gpu_state([reading]).gpu_other_processes is None


def test_a_mig_instance_has_its_own_users_and_memory_but_no_energy_of_its_own():
    monitor = GpuMonitor("5678", FakeNvml(processes=7))
    state = gpu_state([monitor.read(own_processes=1)])
    assert (state.gpu_clock_mhz, state.gpu_other_processes, monitor.used_bytes()) == (1410, 0, 10)
    assert monitor.energy_j(lambda: None) is None


def test_throttling_and_other_users_make_a_row_suspect(plain_worker, monkeypatch):
    watch_as_a_card(monkeypatch, throttling=0x44, processes=3)
    row = plain_worker.measure("time.sleep(0.05)", backend="eager")
    assert "the card was throttled (hardware_thermal)" in row.suspect
    assert row.gpu_throttle_reasons == ["power_cap", "hardware_thermal"]
    assert "2 other process(es) used the card" in row.suspect
    assert (row.gpu_other_processes, row.gpu_memory_clock_mhz) == (2, 1215)
    steps = round(250 / row.gpu_energy_per_step_j)
    assert (steps - 1) * row.latency_ms < 1000 <= steps * row.latency_ms
