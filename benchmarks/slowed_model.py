"""A built-in model with real work added to its step, for compare_proof.py.

Run as a script, it prints how many small matrix products make each of the given slowdowns.
"""

import json
import os
import runpy
import sys
from statistics import median
from time import perf_counter

import torch


ADDED = {"products": 0}


def multiply(matrix: torch.Tensor) -> None:
    # Both arms do a few, since the first of a step costs many times what the rest do.
    for _ in range(3 + ADDED["products"]):
        torch.mm(matrix, matrix)


# An operator that claims to write, so that a compiler can neither see into it nor drop it.
LIBRARY = torch.library.Library("slowed", "DEF")
LIBRARY.define("multiply(Tensor(a!) matrix) -> ()")
LIBRARY.impl("multiply", multiply, "CPU")
LIBRARY.impl("multiply", lambda matrix: None, "Meta")


class Slowed(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model, self.matrix = model, torch.rand(16, 16)

    def forward(self, *args, **kwargs):
        torch.ops.slowed.multiply(self.matrix)
        return self.model(*args, **kwargs)


def build(params: dict) -> Slowed:
    ADDED["products"] = params["products"] if os.environ.get("SLOWED") == "1" else 0
    return Slowed(runpy.run_path(params["source"])["build"](scale="tiny"))


def example_inputs(batch_size: int, params: dict):
    return runpy.run_path(params["source"])["example_inputs"](batch_size, scale="tiny")


def products_for(params: dict, batch_size: int, slowdowns: list[float], backend: str) -> list[int]:
    """Measured in one process, step against step, where nothing else differs."""
    model, inputs = build(params).eval(), example_inputs(batch_size, params)
    model = model if backend == "eager" else torch.compile(model, backend=backend)

    def step_s(products: int) -> float:
        ADDED["products"], started = products, perf_counter()
        model(**inputs) if isinstance(inputs, dict) else model(*inputs)
        return perf_counter() - started

    def slowdown(products: int) -> float:
        return median(step_s(products) / step_s(0) for _ in range(600)) - 1

    slowdown(0)
    each = slowdown(50) / 50
    tenth = round(0.1 / each)
    each = slowdown(tenth) / tenth
    return [round(wanted / each) for wanted in slowdowns]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with torch.no_grad():
        print(json.dumps(products_for(*json.loads(sys.argv[1]))))
