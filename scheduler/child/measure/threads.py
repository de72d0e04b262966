"""Keeps the threads of a step on cores of their own.

The kernel often wakes a thread on the core of the one that woke it, and moves it only some
milliseconds later. Until then the two spin in turn, so a short block spends much of its time
waiting for itself.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_IN_EACH_THREAD = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_USERS_PLACEMENT = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


@contextmanager
def on_their_own_cores(threads: int) -> Iterator[None]:
    """It acts only when no core is spare. With one to spare, the kernel places them well."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    is_ours = 1 < threads == len(cores) and not any(name in os.environ for name in _USERS_PLACEMENT)
    if not (is_ours and (helpers := _openmp_helpers(threads))):
        yield
        return
    _pin({helper: [core] for helper, core in zip(helpers, cores[1:], strict=False)})
    # This thread is moved but left free, since whatever it starts would inherit a pin.
    _pin({0: cores[:1]})
    _pin({0: cores})
    try:
        yield
    finally:
        _pin(dict.fromkeys(helpers, cores))


def _pin(places: dict[int, list[int]]) -> None:
    for thread, cores in places.items():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cores)


def _openmp_helpers(threads: int) -> list[int]:
    """Each says its id from inside a parallel region. Every OpenMP library has GNU's entry."""
    found: set[int] = set()
    if parallel := getattr(ctypes.CDLL(None), "GOMP_parallel", None):
        parallel(_IN_EACH_THREAD(lambda _: found.add(threading.get_native_id())), None, threads, 0)
    return sorted(found - {threading.get_native_id()})
