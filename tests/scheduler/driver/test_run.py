"""`run`, as a user runs it: real Ray, real case processes, real Parquet."""

import csv
import json
import os
import re
import subprocess
import sys
from itertools import combinations

import pytest

from benchfleet.scheduler.store.results import Results
from tests.support.clusters import processes_using
from tests.support.commands import QUICK, RUN_SUITE, cli, query, run
from tests.support.tools import on_loopback_alone, tool

REPORT_PLACE = """
import json
print("PLACE", json.dumps({
    "cores": sorted(os.sched_getaffinity(0)), "threads": torch.get_num_threads(),
    "nice": os.nice(0), "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    "environment": dict(os.environ), "file": __file__,
}))
"""


def places(results):
    """What each model saw, by its own account in its stored log."""
    stored = Results(str(results)).run()
    logs = {row.model: stored.folder.read(row.log_path).decode() for row in stored.rows()}
    return {model: json.loads(re.search("PLACE (.*)", log)[1]) for model, log in logs.items()}


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_embedded_ray_runs_four_partitions_on_two_pinned_workers_and_stays_on_loopback(
    zoo, tmp_path
):
    # Each waits for another to have started, which only two actors at once can satisfy.
    meet = f"""
    open(f"{tmp_path}/started-{{os.getpid()}}", "w").close()
    while sum("started-" in name for name in os.listdir("{tmp_path}")) < 2: time.sleep(0.01)
    """
    for name in "abcd":
        zoo.add(name, init=REPORT_PLACE, top=meet)
    for name in ("scheduler", "psutil"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('this one is the users')")
    (scratch := tmp_path / "tmp").mkdir()
    trace = tmp_path / "network.trace"
    # Should anything try to leave, the private network has nowhere for it to go.
    prefix = [
        *on_loopback_alone(),
        *(tool("strace"), "-f", "--seccomp-bpf", "-qq", "-o", trace),
        *("-e", "trace=bind,connect,sendto,sendmsg", "-s", "0"),
    ]
    flags = ["--zoo", zoo, *QUICK, "--total-partitions", 4, "--workers", 2, "--timeout", 60]
    done = run(*flags, cwd=tmp_path, prefix=prefix, environment={"TMPDIR": str(scratch)})
    assert done.returncode == 0, done.stderr

    rows, seen = query(tmp_path / "results"), places(tmp_path / "results")
    assert sorted(row["partition_id"] for row in rows) == [0, 1, 2, 3]
    cores = {row["worker"]: set(row["cores"]) for row in rows}
    assert len(cores) == 2
    assert all(first.isdisjoint(second) for first, second in combinations(cores.values(), 2))
    for row in rows:
        place = seen[row["model"]]
        assert (place["cores"], place["threads"]) == (row["cores"], row["threads"])
        assert (place["nice"], place["blocked"]) == (os.nice(0), [])
        assert place["environment"]["HOME"] == os.environ["HOME"]
        assert not [name for name in place["environment"] if name.startswith("RAY_")]
        assert row["machine_noise"] > 0

    addresses = set(re.findall(r'inet_(?:addr|pton)\((?:AF_INET6, )?"([^"]+)"', trace.read_text()))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert (list(scratch.iterdir()), processes_using(scratch)) == ([], [])
    assert re.search(r"\[4/4\] \w inference", done.stderr)
    assert "100% (4/4)" in done.stdout
    assert done.stdout.endswith(f"Parquet results: {tmp_path}/results/{rows[0]['run_id']}\n")


def test_shards_join_one_run_fill_one_csv_and_answer_only_for_their_own(cluster, zoo, tmp_path):
    zoo.add("good", metadata="colour: red")
    zoo.add("unusable", metadata="default_eval_bsize: 0")
    zoo.add("wrong", "raise ValueError('no')", metadata="flaky: fails on purpose")
    flags = ["--zoo", zoo, *QUICK, "--total-partitions", 4, "--output", "perf.csv"]
    good_one = cluster.run(*flags, "--partition-id", 0, "--format", "json", cwd=tmp_path)
    assert good_one.returncode == 0
    assert "colour: unknown key" in good_one.stderr
    assert [record["section"] for record in json.loads(good_one.stdout)] == ["setting", "model"]
    assert cli("summary", tmp_path / "results").exit_code == 3

    rest = [cluster.run(*flags, "--partition-id", k, cwd=tmp_path) for k in (1, 2, 3)]
    assert [done.returncode for done in rest] == [1, 1, 0]
    assert "partition 3 of 4 is empty" in rest[2].stderr
    rows = query(tmp_path / "results")
    assert len({row["run_id"] for row in rows}) == 1
    assert [(row["status"], row["flaky"]) for row in rows] == [
        ("ok", None),
        ("failed", None),
        ("failed", "fails on purpose"),
    ]
    lines = read_csv(tmp_path / "perf.csv")
    assert [(line["name"], float(line["speedup"])) for line in lines] == [
        ("good", rows[0]["speedup"]),
        ("unusable", 0),
        ("wrong", 0),
    ]


def test_a_plan_file_runs_with_retries_and_a_named_model_that_is_skipped_is_not_success(
    cluster, zoo, tmp_path
):
    zoo.add("unlucky", top=f"os.path.exists('{tmp_path}/once') or open('{tmp_path}/once', 'w').no")
    zoo.add("elsewhere", metadata="not_implemented: [{device: cpu}]")
    flags = ["--zoo", zoo, "--models", "unlucky,elsewhere", *QUICK, "--export-profiler-trace"]
    cli("plan", *flags, "--save", tmp_path / "plan.json")
    done = cluster.run("--plan", "plan.json", "--retries", 1, cwd=tmp_path)
    assert done.returncode == 3
    assert "elsewhere was asked for by name" in done.stderr
    attempts = query(tmp_path / "results", "select * from attempts order by model, attempt")
    assert [(row["status"], row["attempt"]) for row in attempts] == [
        ("skipped", 1),
        ("failed", 1),
        ("ok", 2),
    ]
    assert (tmp_path / "results" / attempts[2]["run_id"] / attempts[2]["trace_path"]).exists()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--device cuda", r"GPU worker\(s\) were asked for, but .* has 2 core\(s\) and no GPU"),
        ("--workers 3", r"3 worker\(s\) were asked for, but .* has 2 core\(s\)"),
        ("--total-partitions 4 --partition-id 4", "the ids are 0 to 3"),
        ("--backend inductr", "no backend is called 'inductr'; did you mean 'inductor'"),
        ("--python /no/python", "/no/python: no such program"),
        ("--python false", "exited with code 1"),
        ("--device-name A100", "'A100' was asked for, but the worker has"),
        ("--address 127.0.0.1:1", "no Ray cluster answers at 127.0.0.1:1"),
        ("--memory-limit 8", "give a size with its unit"),
        ("--run-id a/b", "cannot be a run id"),
        ("--results /dev/null/results", "/dev/null/results"),
    ],
)
def test_a_request_that_cannot_be_met_says_why_and_stores_no_run(
    cluster, zoo, tmp_path, flags, complaint
):
    zoo.add("a")
    done = cluster.run("--zoo", zoo, *QUICK, *flags.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert re.search(complaint, done.stderr), done.stderr
    assert Results(str(tmp_path / "results")).runs() == []


@pytest.mark.slow
def test_cuda_without_a_gpu_is_refused_before_ray_starts(tmp_path):
    done = run("--device", "cuda", cwd=tmp_path, environment={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2
    assert "a GPU was asked for, but this machine shows none" in done.stderr


@pytest.mark.parametrize("arguments", ["--help", "run --help", "list", "plan", "validate"])
def test_light_commands_import_neither_torch_nor_ray(arguments):
    script = f"from benchfleet.scheduler.cli.main import main; main({arguments.split()})"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", script], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "click" in imported
    assert not {"torch", "ray"} & imported


@pytest.mark.slow
def test_flags_that_mean_nothing_here_are_hidden():
    shown = subprocess.check_output([*RUN_SUITE, "--help"], text=True)
    assert "--total-partitions" in shown
    assert "--no-translation-validation" not in shown
