"""Real ranks over gloo, on two workers: their figures, and how their failures are told."""

import re
import socket
import subprocess
import sys
import time
from dataclasses import replace
from multiprocessing.connection import AuthenticationError, Client

import psutil
import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.scheduler.child.protocol import WatchedRank
from benchfleet.scheduler.scenarios.ranks import Ranks, lagging
from benchfleet.schemas.comparison import Arm, Comparison
from tests.scheduler.analysis.test_repro import read, store
from tests.support.checkouts import Checkout
from tests.support.commands import cli
from tests.support.tools import on_loopback_alone
from tests.support.zoos import RANKS

REPORT = """
if not hasattr(self, "told"):
    self.told = print(
        "saw", RANK, list(x.shape), x.sum().item(), *os.sched_getaffinity(0),
        os.environ["TORCHINDUCTOR_CACHE_DIR"],
    )
    self.ballast = torch.ones(1_000_000 * RANK)
"""
NO_ALL_REDUCE = "self._ddp_params_and_buffers_to_ignore = ['layer.bias', '.layer.bias']"
ONE_PAIR = property(lambda evidence: evidence.pairs > 0)


@pytest.fixture
def bench(pair_of_workers):
    return pair_of_workers


def doubts(row):
    """Without those that a busy machine may cause."""
    return [one for one in row.suspect or () if not re.search("busy|settled|lags", one)]


def test_each_rank_has_its_own_batch_core_and_cache_and_the_row_has_the_whole(bench):
    slow = "time.sleep(0.1 * RANK)"
    row = bench.measure(REPORT + slow, top=RANKS, batch_size=3, method={"warm_start": True})
    assert (row.status, row.world_size, row.batch_size, doubts(row)) == ("ok", 2, 3, [])
    seen = dict(re.findall(r"\[rank (\d)\] saw \1 \[3, 8\] (.*)", bench.outcome.log))
    sums, cores, caches = zip(*(seen[rank].split() for rank in "01"), strict=True)
    assert sums[0] != sums[1] and caches[0] != caches[1]
    assert [*map(int, cores)] == row.cores and len(set(cores)) == 2
    assert row.rank_nodes == ["here", "here"]
    assert row.throughput_per_s == pytest.approx(2 * 3 * 1000 / row.latency_ms)
    assert len(row.rank_latency_ms) == 2 and 100 < max(row.rank_latency_ms) <= row.latency_ms
    assert row.peak_memory_bytes > 4_000_000, "it is not the largest rank's"
    assert min(row.cold_start_s, row.warm_start_s) > 0.1
    # Rank 0 waits 100 ms in the all-reduce, which is no cost of the all-reduce's.
    assert 0 < row.collective_ms < 70
    assert row.lagging_rank == 1 and any(one.startswith("rank 1 lags") for one in row.suspect)


def test_with_no_collective_a_step_still_takes_as_long_as_its_slowest_rank(bench):
    row = bench.measure("time.sleep(0.05 * RANK)", top=RANKS, mode="inference")
    assert row.rank_latency_ms[0] < 50 < row.rank_latency_ms[1] <= row.latency_ms
    assert (row.collective_ms, row.lagging_rank, doubts(row)) == (0, 1, [])


def test_fsdp_compiles_each_kind_of_block_once(bench):
    """More kinds of block than dynamo would recompile for, and all in torch's own code."""
    build = """
    def build():
        widths = [*range(8, 18), 999, 999, 999]
        pairs = zip(widths, widths[1:])
        return torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Linear(*one)) for one in pairs))
    """
    row = bench.measure(bottom=build, parallel="fsdp", backend="dynamo_eager", mode="inference")
    assert (row.status, doubts(row)) == ("ok", []), row.reason
    assert (row.unique_graphs, row.recompiles) == (11, 0) and row.collective_ms > 0


def test_tensor_parallel_ranks_work_on_one_batch(bench):
    hook = (
        "def tensor_parallel(model, mesh): return {'layer': RowwiseParallel(input_layouts=WHOLE)}"
    )
    top = RANKS + "WHOLE = torch.distributed.tensor.Replicate()"
    row = bench.measure(REPORT, top=top, bottom=hook, parallel="tp", mode="inference")
    assert (row.status, doubts(row)) == ("ok", []), row.reason
    first, second = re.findall(r"saw \d \[8, 8\] (\S+)", bench.outcome.log)
    assert first == second
    assert row.throughput_per_s == pytest.approx(8 * 1000 / row.latency_ms)
    assert row.collective_ms > 0, "its one all-reduce was off the clock"


def test_the_ranks_are_connected_before_the_model_is_loaded(bench):
    """NCCL connects them only at their first collective."""
    top = RANKS + "print('begun', dist.group.WORLD._get_sequence_number_for_group())"
    bench.measure(top=top, init="raise SystemExit")
    assert set(re.findall(r"begun (\d+)", bench.outcome.log)) == {"1"}


def test_a_torchbench_model_is_told_its_rank_and_may_start_its_own_group(bench, tmp_path):
    body = """
    def __init__(self, test, device, batch_size, extra_args):
        import torch
        super().__init__(test, device, batch_size)
        print("given", *extra_args)
        torch.distributed.init_process_group("gloo", "tcp://127.0.0.1:1", world_size=1, rank=0)
        self.model = torch.nn.parallel.DistributedDataParallel(self.model)
    """
    (checkout := Checkout(tmp_path / "checkout")).add("wraps_itself", body)
    model = Catalogue([str(checkout.models)], print).read("wraps_itself")
    row = bench.run_model(model, parallel="own")
    assert (row.status, doubts(row)) == ("ok", []), row.reason
    assert "[rank 1] given --rank 1 --world_size 2" in bench.outcome.log
    assert row.throughput_per_s == pytest.approx(2 * row.batch_size * 1000 / row.latency_ms)
    assert "spreads it by ddp, not fsdp" in bench.run_model(model, parallel="fsdp").reason


def test_ranks_that_never_talk_are_in_doubt(bench):
    row = bench.measure(parallel="own")
    assert doubts(row) == ["the ranks did not work together: a step had no collective"]
    assert row.throughput_per_s == pytest.approx(8 * 1000 / row.latency_ms)


@pytest.mark.parametrize(
    ("code", "status", "reason"),
    [
        ({"parallel": "tp"}, "skipped", "defines no tensor_parallel(model, mesh)"),
        ({"backend": "export", "mode": "inference"}, "skipped", "it captures a program"),
        ({"metadata": "workload: job"}, "skipped", "a whole job cannot take --parallel"),
        ({"metadata": "step: train"}, "skipped", "own step cannot take --parallel"),
        (
            {"parallel": "tp", "bottom": "def tensor_parallel(model, mesh): pass"},
            "failed",
            "tensor_parallel() split no parameter",
        ),
    ],
)
def test_what_cannot_be_spread_says_why(bench, code, status, reason):
    row = bench.measure(**code)
    assert (row.status, row.latency_ms) == (status, None) and reason in row.reason


def test_a_compiled_step_runs_under_ddp(bench):
    noting = """
    def optimizer(parameters):
        @torch.compiler.disable
        def note(*_):
            print("weights", RANK, parameters[0].sum().item())

        made = torch.optim.SGD(parameters, lr=0.1)
        made.register_step_post_hook(note)
        return made
    """
    row = bench.measure(top=RANKS, bottom=noting, backend="aot_eager", compile_step=True)
    assert (row.status, row.variant) == ("ok", "compile_step,ddp,world_size=2"), row.reason
    assert row.unique_graphs > 1 and row.collective_ms is not None
    assert not {"no_collective", "unshared_gradients"} & {*(row.doubts or ())}
    first, second = (re.findall(f"weights {k} (.*)", bench.outcome.log) for k in range(2))
    assert first == second and len({*first}) > 3


LLAMA = """
import transformers
def build():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(
        vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1,
        num_attention_heads=4, num_key_value_heads=2,
    ))
"""


@pytest.mark.parametrize("kind", ["performance", "accuracy"])
def test_a_generation_runs_under_tensor_parallelism(bench, kind):
    sizes = {"prompt_tokens": 4, "new_tokens": 3}
    row = bench.measure(bottom=LLAMA, mode="inference", kind=kind, parallel="tp", **sizes)
    assert row.status == "ok", row.reason
    if kind == "accuracy":
        assert (row.accuracy_reference, row.suspect) == ("float64, one process", None)
    else:
        assert 0 < row.ttft_ms < row.latency_ms and row.tpot_ms > 0
        assert len(row.rank_latency_ms) == 2 and "no_collective" not in (row.doubts or ())


@pytest.mark.parametrize(
    ("rank", "fault", "status", "cause"),
    [
        (1, "raise ValueError('bad luck')", "failed", "rank 1: ValueError: bad luck"),
        (1, "os.kill(os.getpid(), 9)", "crashed", "rank 1: the case process was killed by SIGKILL"),
        (0, "os._exit(3)", "crashed", "rank 0: the case process exited with code 3"),
        (1, "torch.empty(1 << 60, dtype=torch.uint8)", "oom", "rank 1: RuntimeError"),
        (1, "time.sleep(600)", "timeout", r"rank 1 hung at model.py:\d+ in forward, while the"),
        (0, "dist.recv(torch.ones(1), 1)", "timeout", r"rank 0 hung at model.py:\d+ in forward"),
        (1, "os.kill(os.getpid(), signal.SIGSTOP)", "timeout", "rank 1 hung, and could not say"),
    ],
)
def test_one_ranks_fault_is_named_and_the_others_echoes_are_not(bench, rank, fault, status, cause):
    forward = f"print('pid', os.getpid())\nif RANK == {rank}: {fault}"
    started = time.monotonic()
    row = bench.measure(forward, top=RANKS, config={"timeout_s": 3 if status == "timeout" else 99})
    assert row.status == status and re.search(cause, row.reason.partition("\n")[0]), row.reason
    assert not re.search(f"rank {1 - rank}|gloo|by peer", row.reason), row.reason
    assert not bench.outcome.infrastructure_fault and time.monotonic() - started < 60
    pids = {*map(int, re.findall(r"pid (\d+)", bench.outcome.log))}
    assert pids and not any(map(psutil.pid_exists, pids))


def test_the_memory_limit_is_each_ranks(bench):
    grow = "if RANK: self.held = torch.ones(200_000_000); time.sleep(60)"
    row = bench.measure(grow, top=RANKS, config={"memory_limit_bytes": 700_000_000})
    assert row.status == "oom" and row.reason.startswith("rank 1: used"), row.reason


def test_ranks_listen_on_loopback_only_and_a_stranger_gets_no_link(bench):
    listening = """
    import psutil
    for one in psutil.Process().net_connections():
        print(one.status, one.laddr.ip)
    raise ValueError
    """
    bench.measure(init=listening)
    assert set(re.findall(r"LISTEN (\S+)", bench.outcome.log)) == {"127.0.0.1"}
    (link,) = bench.others.values()
    assert link[0] == "127.0.0.1"
    with pytest.raises(AuthenticationError):
        Client(link, authkey=b"another run's")


def test_a_worker_that_cannot_be_reached_is_no_fault_of_the_models(bench, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        address = closed.getsockname()
    monkeypatch.setattr(bench, "others", dict.fromkeys(bench.others, address))
    row = bench.measure()
    assert row.reason.startswith("rank 1: cannot reach its worker")
    assert (bench.outcome.infrastructure_fault, bench.outcome.faulty_rank) == (True, 1)


def test_compare_takes_turns_between_two_sets_of_ranks(bench, monkeypatch):
    monkeypatch.setattr(
        "benchfleet.scheduler.scenarios.compare.evidence.Evidence.decided", ONE_PAIR
    )
    slow = "time.sleep(0.1 if RANK and 'FSDP' in type(self).__name__ else 0.01)"
    comparison = Comparison(baseline=Arm(), candidate=Arm(setting={"parallel": "fsdp"}))
    row = bench.measure(slow, top=RANKS, config={"comparison": comparison})
    assert (row.status, row.parallel, row.alternation) == ("ok", "fsdp", "turns"), row.reason
    assert row.ratio > 1.5 and row.latency_ms > 100 and row.lagging_rank == 1


@pytest.mark.parametrize(
    ("code", "status", "output"),
    [
        ({"forward": REPORT, "parallel": "fsdp"}, "ok", "speedup"),
        ({"init": NO_ALL_REDUCE, "kind": "accuracy"}, "accuracy_failed", "gradient of layer.bias"),
    ],
)
def test_a_script_redoes_the_case_on_ranks(bench, no_search_for_causes, code, status, output):
    bench.zoo.add(name := f"redone_{status}", code.pop("forward", ""), code.pop("init", ""), RANKS)
    row = bench.run(name, **code)
    store(read(bench.zoo, name), replace(bench.config.settings[0], **code), row)
    assert cli("repro", "results", name).exit_code == 0
    # One starts its own ranks, and the other is started as a user of torchrun would.
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    python = ["env", "GLOO_SOCKET_IFNAME=lo", sys.executable, *torchrun * (status == "ok")]
    done = subprocess.run(
        [*on_loopback_alone(), *python, "repro.py"], capture_output=True, text=True
    )
    assert (row.status, done.returncode) == (status, int(status != "ok")), done.stderr
    assert output in done.stdout + done.stderr
    # Rank 0's batch and core. The others' output is dropped.
    seen = re.findall(r"saw 0 (\[8, 8\] \S+ \d+)", bench.outcome.log + done.stdout)
    assert status != "ok" or seen == seen[:1] * 2


def test_a_start_on_the_caches_of_an_earlier_one_is_not_cold(bench):
    def twice(attempt):
        with attempt.setup.parents.empty_folder() as cache:
            for _ in range(2):
                attempt.row.cold_start_s = None
                with Ranks(attempt).started(cache):
                    starts.append(attempt.row.cold_start_s)

    starts = []
    assert bench.measure(scenario=twice).status == "ok"
    assert starts[0] > 0 and starts[1] is None


def test_noise_in_a_few_steps_is_no_lag():
    def watched(*working_ms):
        return WatchedRank([20.0] * 5, [20.0 - ms for ms in working_ms], [], "")

    even = watched(10, 10, 10, 10, 10)
    assert lagging([even, even, watched(19, 19, 19, 19, 10)]) == (2, 9)
    assert lagging([even, even, watched(19, 19, 19, 10, 10)]) is None
    assert lagging([even, watched(12, 12, 12, 12, 12)]) is None
    assert lagging([even]) is None
