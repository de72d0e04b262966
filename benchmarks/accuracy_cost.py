"""The accuracy check's memory, over the model's size, and its time for many output tensors.

    python -m benchmarks.accuracy_cost

Memory is the rise in the process's peak resident size, with the model's own weights counted in.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import nn

from benchfleet.scheduler.child.accuracy.further import check_accuracy
from benchfleet.scheduler.child.model.loaded_model import LoadedModel
from benchfleet.scheduler.child.protocol import Spec

TARGETS = {"inference": 2.5, "training": 8}


class ManyOutputs(nn.Linear):
    count = 0

    def forward(self, x):
        y = super().forward(x)
        return [y + k for k in range(self.count)]


def checked(module: nn.Module, width: int, mode: str, backend: str) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(mode == "training")
    spec = Spec(kind="accuracy", mode=mode, backend=backend, batch_size=4)
    result = check_accuracy(LoadedModel(spec, module, (torch.randn(4, width),), {}), None)
    assert (result.mismatch, result.accuracy_reference) == (None, "float64"), result


def times_its_size(mode: str, layers: int, width: int) -> float:
    # So that loading the compiler is not counted.
    checked(nn.Linear(8, 8), 8, mode, "aot_eager")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    module = nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))
    checked(module, width, mode, "aot_eager")
    rise = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    return rise / sum(one.nbytes for one in module.parameters())


def seconds_for(outputs: int) -> float:
    module, started = ManyOutputs(8, 8), time.process_time()
    module.count = outputs
    checked(module, 8, "inference", "eager")
    return time.process_time() - started


def main() -> None:
    for mode, target in TARGETS.items():
        for layers, width in ((25, 2000), (1, 10_000)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                ratio = fresh.submit(times_its_size, mode, layers, width).result()
            print(f"{mode}, 400 MB in {layers} layer(s): {ratio:.2f} times (target {target})")
    _, few, many = map(seconds_for, (100, 1_000, 10_000))
    print(f"10,000 outputs take {many / few:.1f} times as long as 1,000 ({many:.1f} s; target 10)")


if __name__ == "__main__":
    main()
