"""Why do two processes of the same code differ? Each suspected source is removed in turn.

python -m benchmarks.process_scatter [--processes N] [CONDITION...]

Under each condition several interpreters take short turns on one core. The scatter is the standard
deviation of their step times, less what the turns' own noise accounts for.
"""

import argparse
import json
import os
import random
import subprocess
import sys

import numpy as np

from benchfleet.model_zoo.folders import BUILT_IN_MODELS
from benchfleet.scheduler.worker.process.runtimes import case_environment
from benchmarks.compare_proof import BATCH_SIZE, MODELS

HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
ONE_SEED = {"PYTHONHASHSEED": "0"}
SAME_ADDRESSES = ["setarch", "--addr-no-randomize"]
CONDITIONS = {
    "as they come": ({}, []),
    "one hash seed": (ONE_SEED, []),
    "same addresses": ({}, SAME_ADDRESSES),
    "huge pages": (HUGE_PAGES, []),
    "all three": (HUGE_PAGES | ONE_SEED, SAME_ADDRESSES),
}
ROUNDS = 40
PROCESS = """
import json, runpy, sys, time, torch
torch.set_grad_enabled(False)
steps = []
for file in json.loads(sys.argv[1]):
    code = runpy.run_path(file)
    inputs = code["example_inputs"](int(sys.argv[2]), scale="tiny")
    steps.append((code["build"](scale="tiny").eval(), inputs))
for line in sys.stdin:
    (model, inputs), times = steps[int(line)], []
    while len(times) < 3 or sum(times) < 0.008:
        started = time.perf_counter()
        model(**inputs) if isinstance(inputs, dict) else model(*inputs)
        times.append(time.perf_counter() - started)
    print(sorted(times)[(len(times) - 1) // 4], flush=True)
"""


def scatter(processes: list[subprocess.Popen], model: int) -> float:
    logs = np.zeros((ROUNDS + 2, len(processes)))
    for one_round in logs:
        for k in random.sample(range(len(processes)), len(processes)):
            print(model, file=processes[k].stdin, flush=True)
            one_round[k] = np.log(float(processes[k].stdout.readline()))
    logs = logs[2:] - np.median(logs[2:], axis=1, keepdims=True)
    # What the odd and the even rounds agree on belongs to the process.
    shared = np.cov(np.median(logs[::2], axis=0), np.median(logs[1::2], axis=0))[0, 1]
    return max(shared, 0) ** 0.5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="*", default=list(CONDITIONS))
    parser.add_argument("--processes", type=int, default=8)
    given = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    files = json.dumps([str(BUILT_IN_MODELS / name / "model.py") for name in MODELS])
    for name in given.conditions:
        variables, prefix = CONDITIONS[name]
        command = [*prefix, sys.executable, "-c", PROCESS, files, str(BATCH_SIZE)]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = case_environment(os.environ, variables, 1, {}, steady=True)
        started = [
            subprocess.Popen(command, env=environment, **options) for _ in range(given.processes)
        ]
        found = [scatter(started, model) for model in range(len(MODELS))]
        each = ", ".join(f"{model} {one:.2%}" for model, one in zip(MODELS, found, strict=True))
        print(f"{name}: {np.sqrt(np.mean(np.square(found))):.2%} rms; {each}", flush=True)
        for process in started:
            process.communicate()
