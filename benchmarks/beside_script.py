"""The step that is taken from a training script, over the script's own, as the two take turns.

The script's own runs from its first call of a module to its last optimizer's step, which leaves
out loading data. Run it from the script's folder:

    python CLONE/benchmarks/beside_script.py 'train.py --config small.yaml'
"""

import multiprocessing
import os
import runpy
import shlex
import sys
import time
from pathlib import Path
from statistics import median

import psutil
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchfleet.scheduler.child.commands import CaseCommands
from benchfleet.scheduler.child.protocol import Code, Spec

ROUNDS, STEPS, WARM_ROUNDS = 12, 3, 2


def as_written(pipe, file: str, arguments: list[str]) -> None:
    times, stepped, began = [], [], [None]
    call, optimizers, backward_passes = torch.nn.Module.__call__, [], []

    def end() -> None:
        times.append(1000 * (time.perf_counter() - began[0]))
        began[0] = None
        backward_passes.clear()
        if len(times) % STEPS == 0:
            pipe.send(times[-STEPS:])
            pipe.recv()

    def calling(module, *args, **kwargs):
        if torch.is_grad_enabled() and next(module.parameters(), None) is not None:
            # With no optimizer, a step lasts until the first call after a backward pass.
            if backward_passes and not optimizers:
                end()
            if began[0] is None:
                began[0] = time.perf_counter()
        return call(module, *args, **kwargs)

    def after_update(optimizer, *_) -> None:
        stepped.append(optimizer)
        if len(stepped) % len(optimizers) == 0:
            end()

    def noting(function, calls: list):
        return lambda *args, **kwargs: calls.append(None) or function(*args, **kwargs)

    torch.nn.Module.__call__ = calling
    torch.Tensor.backward = noting(torch.Tensor.backward, backward_passes)
    torch.optim.Optimizer.__init__ = noting(torch.optim.Optimizer.__init__, optimizers)
    register_optimizer_step_post_hook(after_update)
    sys.argv, sys.path[0] = [file, *arguments], str(Path(file).resolve().parent)
    pipe.recv()
    runpy.run_path(file, run_name="__main__")


def as_taken(pipe, file: str, arguments: list[str]) -> None:
    commands, params = CaseCommands(), {"arguments": shlex.join(arguments), "module": ""}
    commands.import_model(Code(str(Path.cwd()), file, "script", params))
    threads = len(os.sched_getaffinity(0))
    commands.load(Spec("training", backend="eager", threads=threads, params=params))
    while True:
        pipe.recv()
        pipe.send(commands.time_block("backend", STEPS).samples_ms)


def quietly(side, *arguments) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    side(*arguments)


def main(line: str) -> None:
    file, *arguments = shlex.split(line)
    pipes, processes = [], []
    for side in (as_written, as_taken):
        ours, theirs = multiprocessing.Pipe()
        processes.append(
            multiprocessing.Process(target=quietly, args=[side, theirs, file, arguments])
        )
        processes[-1].start()
        theirs.close()
        pipes.append(ours)
    try:
        turns = [median(pipe.send(None) or pipe.recv()) for _ in range(ROUNDS) for pipe in pipes]
    finally:
        for process in processes:
            for one in [*psutil.Process(process.pid).children(recursive=True), process]:
                one.kill()
    own, ours = turns[2 * WARM_ROUNDS :: 2], turns[2 * WARM_ROUNDS + 1 :: 2]
    ratio = median(new / old for old, new in zip(own, ours, strict=True))
    print(f"{line}: its own step takes {median(own):.3g} ms, and ours {ratio:.2f} of that")


if __name__ == "__main__":
    main(sys.argv[1])
