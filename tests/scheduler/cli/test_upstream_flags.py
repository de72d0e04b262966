"""Upstream's command lines: each flag works, or its error says what to do."""

import json
import shlex
from pathlib import Path

import pytest

from benchfleet.schemas.setting import Setting
from tests.support.commands import QUICK, cli, planned_cases, query, run
from tests.support.files import gate, night, write

# Every option of its dynamo harness, in each spelling.
FLAGS = """
--filter -k --exclude -x --exclude-exact --total-partitions --partition-id --devices --device -d
--device-index --repeat -n --threads -t --no-skip --channels-last --batch-size --batch_size
--batch-size-file --freezing --deterministic --batch-invariant --inductor-config -c --ci --dashboard
--fast -f --only --multiprocess --ddp --fsdp --dynamic-shapes --dynamic-batch-only
--unbacked-batch-only --compare-backed-unbacked --use-eval-mode --output --export-profiler-trace
--profiler-trace-name --profiler_trace_name --explain --print-compilation-time --disable-cudagraphs
--inductor-compile-mode --timing --progress --timeout --no-translation-validation
--cold-start-latency --cold_start_latency --warm-start-latency --warm_start_latency --float16
--bfloat16 --float32 --amp --amp-dtype --inductor --quantization --export --export-aot-inductor
--backend --accuracy --performance --training --inference --iterations-per-run --randomize-input
--nopython --prims-nvfuser --dump-raw-metrics --log-operator-inputs --iterations --cosine
--skip-fp64-check --optimize-ddp-mode --distributed-master-port --propagate-real-tensors
--_print-latency-ms --specialize-int --skip-accuracy-check --generate-aot-autograd-stats
--inductor-settings --suppress-errors --output-directory --disable-output --baseline --part
--profile-details --export-perfdoctor --diff-branch --tag --stats --use-warm-peak-memory
--use_warm_peak_memory --print-memory --print-dataframe-summary --disable-split-reductions
--disable-persistent-reductions --disable-divisible-by-16 --print-graph-breaks --log-graph-breaks
--trace-on-xla --xla-tolerance --collect-outputs --enable-activation-checkpointing
--per_process_memory_fraction --minify --compiled-autograd --profile_dynamo_cache_lookup
--profile-dynamo-cache-lookup --snapshot-memory --snapshot_memory --retain-output
--caching-precompile --save-model-outputs-to --compare-model-outputs-with --nvfuser --nnc --verbose
-v --quiet -q --coverage --overhead --speedup-dynamo-ts --speedup-fx2trt --speedup-fx2trt-fp16
--print-fx --print-aten-ops --optimus --aot-precompile --export-nativert --torchscript-jit-trace
--xla --nothing --log-conv-args --recompile-profiler --recompile_profiler --find-batch-sizes
--tolerance
"""
NIGHTLY = "--inference --bfloat16 --device cuda --total-partitions 1 --partition-id 0"


def test_no_flag_of_upstreams_is_merely_unknown():
    # With a bad value last, nothing is planned.
    errors = {flag: cli("plan", flag, "1", "--scale", "none").stderr for flag in FLAGS.split()}
    assert [flag for flag, text in errors.items() if "No such option" in text] == []
    assert "use --inductor-config split_reductions=False" in errors["--disable-split-reductions"]
    assert "always that of a warm step" in errors["--use_warm_peak_memory"]
    assert "--backend jit" in cli("compare", "--candidate-args", "--torchscript-jit-trace").stderr
    assert "No such option" in cli("summary", "results", "--cosine").stderr


@pytest.mark.parametrize(
    ("name", "line", "variable"),
    [
        ("no_cudagraphs", "--backend inductor --disable-cudagraphs --cold_start_latency", None),
        ("with_cudagraphs_freezing", "--backend inductor --freezing", None),
        ("dynamic", "--backend inductor --dynamic-shapes --dynamic-batch-only", None),
        ("cpp_wrapper", "--backend inductor --disable-cudagraphs", "TORCHINDUCTOR_CPP_WRAPPER"),
        ("max_autotune", "--backend inductor", "TORCHINDUCTOR_MAX_AUTOTUNE"),
        ("aot_inductor", "--export-aot-inductor --disable-cudagraphs", None),
        ("deterministic_perf", "--inductor --disable-cudagraphs --deterministic", None),
        ("batch_invariant_accuracy", "--inductor --disable-cudagraphs --batch-invariant", None),
    ],
)
def test_a_nightly_job_pairs_with_the_file_that_it_wrote_upstream(
    name, line, variable, tmp_path, monkeypatch
):
    if variable:
        monkeypatch.setenv(variable, "1")
    monkeypatch.setenv("TORCHBENCH_ONLY_MODELS", "DistillGPT2, inception_v3")
    flags = shlex.split(f"--huggingface --accuracy --no-translation-validation {NIGHTLY} {line}")
    ((model, setting),), _ = planned_cases(tmp_path, *flags)
    setting = Setting(**setting)
    night("ours", {model: {"batch_size": 1, "variant": setting.variant("cuda")}}, [setting])
    file = Path(f"inductor_{name}_huggingface_bfloat16_inference_cuda_accuracy.csv")
    write(file, "dev,name,batch_size,accuracy\ncuda,DistillGPT2,1,pass\n")
    assert gate("ours", file).verdicts == {"DistillGPT2": "pass"}


def test_inductors_options_are_one_case_in_any_order_and_none_of_eagers(tmp_path):
    flags = ["--only", "unet", "--backend", "eager,inductor"]
    cases, _ = planned_cases(tmp_path, *flags, "-c", "b=1", "-c", "a=x,y", "--inductor-config=b=2")
    assert [setting for _, setting in cases] == [
        {"backend": "eager"},
        {"inductor_config": "a=x,y,b=2"},
    ]


def test_an_arms_options_go_on_top_of_the_common_ones(monkeypatch):
    sources = []
    monkeypatch.setattr(
        "benchfleet.scheduler.cli.commands.run.measure", lambda one, *_: sources.append(one)
    )
    cli("compare", "--only", "unet", "-c", "a=1", "-c", "b=1", "--candidate-args", "-c b=2")
    assert [one.inductor_config for one in sources[0].settings] == ["a=1,b=1", "a=1,b=2"]


def test_backed_and_unbacked_are_the_arms_of_a_comparison(tmp_path):
    flags = ["--suite", "upstream-huggingface", "--filter", "DistillGPT2|T5Small", "--inductor"]
    cases, plan = planned_cases(tmp_path, "--compare-backed-unbacked", "--performance", *flags)
    assert [model for model, _ in cases] == ["DistillGPT2", "T5Small"]
    arms = [Setting(**plan["comparison"][arm]["setting"]) for arm in ("baseline", "candidate")]
    assert [arm.variant("cpu") for arm in arms] == ["dynamic_batch", "dynamic_batch,unbacked"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--batch-invariant", "--batch-invariant needs --accuracy"),
        ("--use-eval-mode", "--use-eval-mode needs --training"),
        ("--backend aot_eager -c a=1", "--inductor-config needs --inductor"),
        ("-c max_autotune", "give 'max_autotune' as NAME=VALUE"),
        ("--accuracy --profiler-trace-name x", "needs --performance"),
        ("--quantization autoquant", "torchao no longer has it"),
        ("--torchbench", "give --zoo"),
        ("--timm --suite smoke", "both choose a suite"),
        ("--compare-backed-unbacked --unbacked-batch-only", "times both"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(line, cause):
    done = cli("plan", *line.split())
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "unet,3\nlstm_lm, 5\n",
        "unet 3\r\n\r\nlstm_lm 5",
        '\ufeffSizes for 2025\nname;size\n"unet";3\n;\nlstm_lm;5  # fits\n',
    ],
)
def test_a_file_gives_each_model_its_batch_size(text, tmp_path):
    flags = ["--models", "unet,lstm_lm,gpt_decoder", "--batch-size-file", write(Path("s"), text)]
    cases, _ = planned_cases(tmp_path, *flags)
    sizes = {model: setting.get("batch_size") for model, setting in cases}
    assert sizes == {"unet": 3, "lstm_lm": 5, "gpt_decoder": None}
    assert "has no size for gpt_decoder" in cli("plan", *flags).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("unet,-1", "line 1: 'unet,-1' should be"),
        ("unet,1,024", "line 1: 'unet,1,024' should be"),
        ("unet,2\nlstm_lm,", "line 2: 'lstm_lm,' should be"),
        ("unet,2\nunet,4", "line 2: unet already has the size 2"),
        ("\n", "no line has"),
    ],
)
def test_a_bad_file_of_sizes_is_refused(text, cause):
    done = cli("plan", "--batch-size-file", write(Path("sizes.txt"), text))
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr


def test_a_search_for_the_batch_size_refuses_a_file_of_them():
    file = write(Path("sizes.txt"), "unet,2")
    done = cli("search-batch-size", "--only", "unet", "--batch-size-file", file)
    assert (done.exit_code, "a search has no use for it" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_trace_is_written_under_upstreams_name(zoo, tmp_path):
    zoo.add("traced")
    flags = ["--zoo", zoo, *QUICK, "--executor", "local", "--profiler_trace_name", "traces/night"]
    done = run(*flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    events = json.loads(Path("traces/night_traced.json").read_text())["traceEvents"]
    assert "aten::linear" in {event.get("name") for event in events}
    assert query("results")[0]["trace_path"]
