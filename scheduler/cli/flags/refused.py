"""Upstream's flags that we lack: for each, what to use instead, or why there is nothing."""

import click

_IN_EVERY_ROW = "every row has that; see `benchfleet summary RESULTS` or `query`"
_SHOWN_BY_LOGS = "then read `benchfleet logs RESULTS NAME`"
_IN_A_SCRIPT = "`benchfleet repro RESULTS NAME --output FILE.py` writes a script to try that in"

# fmt: off
_ADVICE = {
    # What is run
    "--part": "no model in TorchBench reads it. Give the part a folder of its own, and use --zoo",
    "--enable-activation-checkpointing":
        "call gradient_checkpointing_enable() in the build() of a model of your own, with --zoo",
    "--randomize-input":
        "inputs stay the same while they are timed, and --accuracy always tries other values too",
    "--iterations-per-run": "each step is timed by itself. --repeat says how many",
    "--iterations": "an accuracy check always makes three calls, and a fourth on other values",
    "--collect-outputs": "a timed step keeps no outputs. --accuracy compares them, and gradients",
    "--per_process_memory_fraction":
        "a case has the whole card. --memory-limit caps its host memory",
    "--find-batch-sizes": "use `benchfleet search-batch-size`",
    "--distributed-master-port": "ranks find each other without a port of your choosing",
    "--optimize-ddp-mode": "set torch._dynamo.config.optimize_ddp in the model's code",
    # Backends
    "--nothing": "use --backend eager, which is plain PyTorch",
    "--overhead": "use --backend dynamo_eager",
    "--coverage": "use --backend dynamo_eager; its rows have calls_captured and graph_breaks",
    "--torchscript-jit-trace": "use --backend jit, which traces what it cannot script",
    "--speedup-dynamo-ts": "use --backend ts",
    "--speedup-fx2trt --speedup-fx2trt-fp16":
        "torch no longer has fx2trt. With torch_tensorrt installed, use --backend tensorrt",
    "--prims-nvfuser --nvfuser": "torch no longer has nvFuser",
    "--nnc": "--backend jit runs with TorchScript's own choice of fuser, which is NNC on a GPU",
    "--xla --trace-on-xla --xla-tolerance": "XLA devices are not supported; see --device",
    "--optimus": "set its fusions with --inductor-config, in the candidate of `benchfleet compare`",
    "--aot-precompile --export-nativert":
        "there is no such backend. --export and --export-aot-inductor compile ahead of time",
    "--caching-precompile": "--warm-start-latency times a first call on inductor's filled caches",
    # The compiler's switches
    "--disable-split-reductions": "use --inductor-config split_reductions=False",
    "--disable-persistent-reductions": "use --inductor-config triton.persistent_reductions=False",
    "--disable-divisible-by-16": "use --inductor-config triton.divisible_by_16=False",
    "--inductor-settings": "it does nothing upstream either. Every backend gets the same settings",
    "--suppress-errors": "a case that fell back to eager would be timed as compiled, so it fails",
    "--specialize-int": "set torch._dynamo.config.specialize_int in the model's code",
    "--compiled-autograd": "set torch._dynamo.config.compiled_autograd in the model's code",
    "--propagate-real-tensors":
        "it is unsound. TORCHDYNAMO_CAPTURE_SCALAR_OUTPUTS=1 captures values that depend on data",
    # Accuracy
    "--tolerance": "use --accuracy, whose accuracy_margin is the share of the bound that was used",
    "--cosine":
        "it would pass an output that is scaled wrongly. State a `tolerance` in the metadata",
    "--skip-fp64-check": "a model that cannot run in float64 is checked without it",
    "--skip-accuracy-check": "use --performance. To accept a known failure, give `gate` a waiver",
    "--minify": "use `benchfleet explain RESULTS NAME` for the module, and `repro` for a script",
    "--save-model-outputs-to --compare-model-outputs-with":
        f"outputs are compared within one process only. {_IN_A_SCRIPT}",
    # Results
    "--baseline": "use `benchfleet gate --actual RESULTS --expected FILE`",
    "--diff-branch": "use `benchfleet compare`, with --baseline-python and --candidate-python",
    "--tag": "name the run with --run-id",
    "--output-directory": "put the folder in --output. --results says where the rows go",
    "--disable-output": "leave out --output. Rows are always stored, under --results",
    "--retain-output": "--only adds to the file, as do the shards of one --run-id",
    "--dump-raw-metrics": "every row has them, in samples_ms and eager_samples_ms",
    "--use-warm-peak-memory": "peak memory is always that of a warm step",
    "--stats --print-memory --print-dataframe-summary --_print-latency-ms": _IN_EVERY_ROW,
    "--print-graph-breaks --log-graph-breaks": "every row has them, in graph_break_reasons",
    "--recompile-profiler": "every row has recompiles and recompile_reasons",
    "--generate-aot-autograd-stats": "use --backend aot_eager; its rows have unique_graphs",
    # Looking inside
    "--verbose -v": f"set TORCH_LOGS=+dynamo, {_SHOWN_BY_LOGS}",
    "--quiet -q": "a case's output never reaches the terminal; `benchfleet logs` shows it",
    "--print-fx": f"set TORCH_LOGS=graph_code, {_SHOWN_BY_LOGS}",
    "--print-aten-ops --log-operator-inputs --log-conv-args":
        f"set TORCH_LOGS=aot_graphs for every operator with its shapes, {_SHOWN_BY_LOGS}",
    "--profile-details --profile-dynamo-cache-lookup":
        "use --export-profiler-trace, whose trace has shapes and dynamo's cache lookups",
    "--export-perfdoctor": "that service is not public. Use --export-profiler-trace",
    "--snapshot-memory": f"rows have only the peak. {_IN_A_SCRIPT}",
}
# fmt: on
REFUSED = {
    flag.replace("_", "-"): advice for flags, advice in _ADVICE.items() for flag in flags.split()
}


def why_not(error: click.ClickException) -> str | None:
    """Returns a better message if the error is about one of upstream's flags."""
    if isinstance(error, click.NoSuchOption):
        advice = REFUSED.get(error.option_name.replace("_", "-"))
        return advice and f"{error.option_name} is upstream's, and not ours: {advice}"
    if isinstance(error, click.BadParameter) and "'autoquant'" in error.message:
        return "--quantization autoquant: torchao no longer has it. Try int8dynamic, int8weightonly"
    return None
