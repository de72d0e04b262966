"""Every timed step does the work of a first one, or the row says that it does not."""

import pytest

NOTE = "def note(*what): print(*what, file=open(LOG, 'a'))"
REMEMBERS = """
if self.key is None or not torch.equal(self.key, x):
    self.key, self.kept = x.clone(), self.layer(self.layer(y.repeat(50, 1)))
    note("worked")
else:
    note("remembered")
y = self.kept
"""
IN_PLACE = """
if not torch.equal(self.key, x):
    self.key.copy_(x)
    self.kept.copy_(self.layer(y.repeat(50, 1))[:4])
y = self.kept
"""
OUTSIDE = """
if (key := tuple(x.flatten().tolist())) not in KEPT:
    KEPT[key] = self.more(self.more(y.repeat(50, 1)))
y = KEPT[key]
"""


@pytest.fixture
def timed(plain_worker, tmp_path):
    def measure(forward, init):
        top, log = f"LOG, KEPT = {str(tmp_path / 'log')!r}, {{}}\n{NOTE}", tmp_path / "log"
        row = plain_worker.measure(forward, init=init, top=top, backend="eager", batch_size=4)
        assert row.status == "ok", row.reason
        return row, log.read_text().split() if log.exists() else []

    return measure


def test_a_model_that_remembers_its_input_does_its_work_in_every_step(timed):
    row, notes = timed(REMEMBERS, "self.key = self.kept = None")
    assert {*notes[6:]} == {"worked"}
    assert "carried_state" not in (row.doubts or ())


def test_a_cache_that_grows_is_timed_at_the_size_that_it_was_given(timed):
    forward = (
        "self.past = torch.cat([self.past, y.detach()]); note(len(self.past)); y = y @ self.past.T"
    )
    _, sizes = timed(forward, "self.past = torch.zeros(10, 8)")
    assert {*sizes[6:]} == {"14"}


def test_a_table_that_is_built_once_and_a_count_of_calls_are_left_alone(timed):
    forward = "if self.table is None: self.table = torch.ones(8); note('built')\n"
    row, notes = timed(
        forward + "self.calls += 1; note(self.calls)", "self.table, self.calls = None, 0"
    )
    assert notes.count("built") == 1
    assert int(notes[-1]) > 10
    assert "carried_state" not in (row.doubts or ())


@pytest.mark.parametrize(
    ("forward", "init"),
    [
        (IN_PLACE, "self.key, self.kept = torch.zeros(4, 8), torch.zeros(4, 8)"),
        (OUTSIDE, "self.more = torch.nn.Linear(8, 8)"),
    ],
)
def test_what_cannot_be_put_back_puts_the_row_in_doubt(timed, forward, init):
    row, _ = timed(forward, init)
    assert "carried_state" in row.doubts
    assert "remembers its last input" in " ".join(row.suspect)


def test_an_operator_that_writes_in_place_always_gets_the_values_that_it_was_given():
    import torch

    from benchfleet.scheduler.child.devices import open_device
    from benchfleet.scheduler.child.model.loaded_model import LoadedModel
    from benchfleet.scheduler.child.protocol import Spec
    from benchfleet.scheduler.child.workloads import workload_for

    seen = []

    class Doubling(torch.nn.Module):
        def forward(self, x):
            seen.append(x[0].item())
            return x.mul_(2)

    spec = Spec(workload="operator", backend="eager")
    workload = workload_for(LoadedModel(spec, Doubling(), (torch.ones(4),), {}))
    workload.step("backend")()
    workload.restore_inputs()
    workload.time("backend", 5, open_device("cpu"))
    assert len(seen) > 10
    assert {*seen} == {1}
