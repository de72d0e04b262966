"""`compare` as a user runs it."""

import json

import pytest

from tests.support.commands import cli, query
from tests.support.zoos import Zoo

QUICK = ["--backend", "eager", "--repeat", "4", "--time-budget", "0.2", "--threads", "1"]


def test_shards_give_verdicts_that_merge_into_one_run(cluster, tmp_path):
    old, new = Zoo(tmp_path / "old"), Zoo(tmp_path / "new")
    for zoo in (old, new):
        zoo.add("steady", "time.sleep(0.004)")
    old.add("wrecked")
    new.add("wrecked", "raise ValueError('bad merge')")
    flags = ["--baseline-zoo", "old", "--candidate-zoo", "new", "--tolerance", "90%", *QUICK]
    flags += ["--total-partitions", 2, "--strategy", "contiguous", "--format", "json"]
    shards = [
        cluster.run(
            *flags, "--partition-id", k, "--results", f"shard{k}", cwd=tmp_path, command="compare"
        )
        for k in (0, 1)
    ]
    assert [shard.returncode for shard in shards] == [0, 1]
    assert "shadows" not in shards[0].stderr
    (steady,), (wrecked,) = (json.loads(shard.stdout) for shard in shards)
    assert (steady["name"], steady["verdict"]) == ("steady", "pass")
    assert steady["ratio_low"] < steady["ratio"] < steady["ratio_high"] < 1.9
    assert (wrecked["verdict"], wrecked["ratio"]) == ("broken", None)
    assert "bad merge" in wrecked["reason"]

    merged = tmp_path / "merged"
    assert (
        cli("merge", tmp_path / "shard0", tmp_path / "shard1", "--results", merged).exit_code == 0
    )
    assert [row["verdict"] for row in query(merged)] == ["pass", "broken"]
    assert "old -> new" in cli("summary", merged).stdout


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--candidate-env", "FAST"], "NAME=VALUE"),
        (["--candidate-env", "OMP_NUM_THREADS=1"], "--threads"),
        (["--candidate-args", "--device cuda"], "--device must be the same for both arms"),
        (["--baseline-args", "--ampp"], "--baseline-args: No such option"),
        (["--baseline-args", "--backend jit,eager"], "one backend"),
        (["--baseline-args", "'unclosed"], "quotation"),
        (["--candidate-zoo", "nowhere"], "no such folder"),
        (["--tolerance", "3"], "--tolerance"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(flags, complaint):
    done = cli("compare", *flags)
    assert done.exit_code == 2
    assert complaint in done.stderr
