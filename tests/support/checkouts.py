"""A folder laid out like a TorchBench checkout, with a base class of our own making."""

from textwrap import dedent, indent

BASE = """
import torch
from utils.widths import WIDTH

class BenchmarkModel:
    def __init__(self, test, device, batch_size=None, extra_args=[]):
        print("made for", test, "at", batch_size)
        self.batch_size, self.model = batch_size, torch.nn.Linear(WIDTH, WIDTH).to(device)

    def get_module(self):
        return self.model, (torch.ones(self.batch_size, WIDTH),)

    def set_module(self, module):
        self.model = module

    def invoke(self):
        print("invoked")
        self.model(*self.get_module()[1])
"""


class Checkout:
    def __init__(self, root):
        self.root, self.models = root, root / "torchbenchmark/models"
        self._write("torchbenchmark/__init__.py", "")
        self._write("torchbenchmark/models/__init__.py", "")
        self._write("torchbenchmark/util/model.py", BASE)
        self._write("utils/widths.py", "WIDTH = 4")

    def add(self, name, body="pass", metadata=None, among="models"):
        source = "from ...util.model import BenchmarkModel\n\nclass Model(BenchmarkModel):\n"
        self._write(
            f"torchbenchmark/{among}/{name}/__init__.py", source + indent(dedent(body), "    ")
        )
        if metadata:
            self._write(f"torchbenchmark/{among}/{name}/metadata.yaml", metadata)

    def configure(self, text):
        self._write("userbenchmark/dynamo/dynamobench/torchbench.yaml", dedent(text))

    def _write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
