"""A built-in model with real work added to its step, for compare_proof.py.

Run as a script, it prints how many additions make each of the given slowdowns.
"""

import json
import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from statistics import median
from time import perf_counter
from types import ModuleType

import torch

ADDED = {"additions": 0}


def add_up(written: torch.Tensor) -> None:
    # Even the smallest call of torch is over 1% of a quick step, too coarse to make 2% from.
    # Python keeps the smallest integers ready, so those would cost less than the rest.
    sum(range(1000, 1000 + ADDED["additions"]))


# An operator that claims to write, so that a compiler can neither see into it nor drop it.
LIBRARY = torch.library.Library("slowed", "DEF")
LIBRARY.define("add_up(Tensor(a!) written) -> ()")
LIBRARY.impl("add_up", add_up, "CPU")
LIBRARY.impl("add_up", lambda written: None, "Meta")


class Slowed(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model, self.written = model, torch.zeros(1)

    def forward(self, *args, **kwargs):
        torch.ops.slowed.add_up(self.written)
        return self.model(*args, **kwargs)


@cache
def imported(source: str) -> ModuleType:
    spec = spec_from_file_location("unslowed", source)
    # Dynamo looks a function's module up by its name.
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build(params: dict) -> Slowed:
    ADDED["additions"] = params["additions"]
    return Slowed(imported(params["source"]).build(scale="tiny"))


def example_inputs(batch_size: int, params: dict):
    return imported(params["source"]).example_inputs(batch_size, scale="tiny")


def work_for(params: dict, batch_size: int, slowdowns: list[float], backend: str) -> list[int]:
    """Measured in one process, step against step, where nothing else differs."""
    model, inputs = build(params).eval(), example_inputs(batch_size, params)
    model = model if backend == "eager" else torch.compile(model, backend=backend)

    def step_s(additions: int) -> float:
        ADDED["additions"], started = additions, perf_counter()
        model(**inputs) if isinstance(inputs, dict) else model(*inputs)
        return perf_counter() - started

    def slowdown(additions: int) -> float:
        return median(step_s(additions) / step_s(0) for _ in range(600)) - 1

    step_s(0)
    # An addition takes about 10 ns, so this is a slowdown near those wanted, and easy to measure.
    additions = round(0.05 * median(step_s(0) for _ in range(50)) / 1e-8)
    slower = slowdown(additions)
    return [round(additions * wanted / slower) for wanted in slowdowns]


if __name__ == "__main__":
    with torch.no_grad():
        print(json.dumps(work_for(*json.loads(sys.argv[1]))))
