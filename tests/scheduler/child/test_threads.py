import os

import psutil
import pytest
import torch

from benchfleet.scheduler.child.measure.threads import on_their_own_cores


def pinned_threads():
    masks = (os.sched_getaffinity(thread.id) for thread in psutil.Process().threads())
    return sorted(min(mask) for mask in masks if len(mask) == 1)


def test_helpers_have_a_core_each_for_a_while_and_the_caller_stays_free(monkeypatch):
    if (
        len(cores := sorted(os.sched_getaffinity(0))) < 2
        or not torch.backends.openmp.is_available()
    ):
        pytest.skip("it takes two cores and OpenMP")
    with on_their_own_cores(len(cores)):
        assert (pinned_threads(), os.sched_getaffinity(0)) == (cores[1:], {*cores})
    assert pinned_threads() == []
    monkeypatch.setenv("OMP_PROC_BIND", "false")
    with on_their_own_cores(len(cores)):
        assert pinned_threads() == []
