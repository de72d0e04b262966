"""Tiny models, written to disk as a user would write them."""

from textwrap import dedent, indent

TEMPLATE = """\
import os, signal, subprocess, sys, time
import torch

{top}

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)
{init}

    def forward(self, x):
        y = self.layer(x)
{forward}
        return y

def build():
    return Model()

def example_inputs(batch_size):
    return (torch.randn(batch_size, 8),)

{bottom}
"""


class Zoo:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def add(self, name, forward="", init="", top="", bottom="", metadata=None):
        """One linear layer, with code added to `forward` (which has `x` and `y`) and elsewhere."""
        folder = self.path / name
        folder.mkdir(exist_ok=True)
        bodies = {"forward": forward, "init": init}
        parts = {key: indent(dedent(code), " " * 8) for key, code in bodies.items()}
        source = TEMPLATE.format(top=dedent(top), bottom=dedent(bottom), **parts)
        (folder / "model.py").write_text(source)
        if metadata is not None:
            (folder / "metadata.yaml").write_text(dedent(metadata))
        return folder


# For `top`, in a model that runs on several devices.
RANKS = """
import torch.distributed as dist
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel
RANK = int(os.environ["RANK"])
"""

# For `top`. Each step then takes STEP_MS exactly, so that a comparison needs its fewest pairs.
EXACT_STEPS = """
import itertools
from _benchfleet.scheduler.child.measure import contention, peak, timing
contention.Waiting.__exit__ = lambda *_: None
# It would go on to ever larger matrices, since by this clock none takes long.
peak.measured_flops = lambda *_: 1e12
timing.perf_counter_ns = itertools.count(0, int(STEP_MS * 1e6)).__next__
"""


def steps_of(milliseconds):
    return EXACT_STEPS.replace("STEP_MS", f"({milliseconds})")
