from pathlib import Path
from types import SimpleNamespace

import pytest

from benchfleet.scheduler.scenarios.compare.caches import ArmCaches


@pytest.mark.parametrize(
    ("baseline", "candidate", "judges_cold_start", "compiles"),
    [
        ("aaaa", "aaaa", False, [1, 1]),
        ("aaaa", "bbbb", False, [2, 2]),
        ("aaaa", "bcbb", False, [2, 4]),
        ([None] * 4, [None] * 4, False, [4, 4]),
        ("aaaa", "aaaa", True, [4, 4]),
    ],
)
def test_a_cache_is_used_again_only_once_its_code_has_come_twice(
    baseline, candidate, judges_cold_start, compiles
):
    folders, filled, counts = (Path(str(k)) for k in range(9)), {}, [0, 0]
    caches = ArmCaches(lambda: next(folders), judges_cold_start)
    for hashes in zip(baseline, candidate, strict=True):
        arms = []
        for side, code_hash in enumerate(hashes):
            cache = caches.for_next(side)
            is_cold = cache is None or cache not in filled
            assert cache is None or filled.setdefault(cache, side) == side
            counts[side] += is_cold
            row = SimpleNamespace(code_hash=code_hash, cold_start_s=1 if is_cold else None)
            arms.append(SimpleNamespace(side=side, attempt=SimpleNamespace(row=row)))
        caches.note(arms)
    assert counts == compiles
