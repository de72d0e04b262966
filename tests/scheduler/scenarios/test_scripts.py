"""Unedited scripts as models."""

from pathlib import Path
from textwrap import dedent

import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.schemas.doubts import doubts_of
from tests.support.files import write

START = """\
import argparse, atexit, torch
from torch import nn
from torch.nn import functional as F
parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=6)
parser.add_argument("--seed")
args = parser.parse_args()
class Net(nn.Module):
    def __init__(self, out=4):
        super().__init__()
        self.layer = nn.Linear(8, out)
    def forward(self, x):
        return {"logits": self.layer(x)}
x, labels = torch.randn(args.batch_size, 8), torch.randint(4, (args.batch_size,))
"""
TRAINING = """
    class Loud(torch.optim.AdamW):
        def step(self, closure=None):
            grads = [p.grad for p in self.param_groups[0]["params"]]
            print(f"norm {torch.cat([g.flatten() for g in grads]).norm():.4f}")
            return super().step()
    model = Net()
    optimizer = Loud(model.parameters(), lr=0)
    open("train.log", "w").write("a new run")
    torch.save(model.state_dict(), "best.pt")
    atexit.register(lambda: open("at_exit", "w"))
    with torch.no_grad():
        model(torch.randn(99, 8))
    try:
        for epoch in range(10**9):
            for _ in range(2):
                (100 * F.cross_entropy(model(x)["logits"].view(-1, 4), labels)).backward()
            weights = list(model.parameters())
            nn.utils.clip_CLIP
            optimizer.step()
            optimizer.zero_grad()
            open("after_the_step", "w")
    finally:
        open("finally", "w")
"""
GAN = """
    maker, critic = Net(8), Net(1)
    of_maker, of_critic = (torch.optim.Adam(one.parameters()) for one in (maker, critic))
    truth = torch.empty(args.batch_size, 1)
    while True:
        critic.zero_grad()
        F.mse_loss(critic(x)["logits"], truth.fill_(1)).backward()
        fake = maker(x + 1)["logits"]
        F.mse_loss(critic(fake.detach())["logits"], truth.fill_(0)).backward()
        of_critic.step()
        maker.zero_grad()
        F.mse_loss(critic(fake)["logits"], truth.fill_(1)).backward()
        of_maker.step()
"""
BY_PARTS = """
    class Whole(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = Net(8), Net()
        def training_step(self, x):
            return self.second(self.first(x)["logits"].relu())["logits"].sum()
    model = Whole()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    while True:
        optimizer.step(lambda: model.training_step(x).backward())
"""


def lasting(row):
    return [doubt.text for doubt in doubts_of(row) if doubt.reach.lasting]


@pytest.fixture
def measure(plain_worker):
    def run(body, arguments="", **setting):
        write(Path("train.py"), START + dedent(body))
        model = Catalogue([], print).read(f"script:train.py {arguments}")
        zoos = {"zoos": {".": Path.cwd()}}
        row = plain_worker.run_model(model, config=zoos, **{"backend": "eager"} | setting)
        run.log, run.said = plain_worker.outcome.log, plain_worker.worker.next_update().notices
        return row

    return run


IN_HALVES = "weights, 0.5, nn.utils.get_total_norm([one.grad for one in weights])"


@pytest.mark.parametrize(
    "clip",
    ["grad_norm_(weights, 0.5)", "grad_norm_(weights, 1e9)", f"grads_with_norm_({IN_HALVES})"],
)
def test_its_very_step_is_repeated_and_it_goes_no_further(measure, clip):
    for name in ("train.log", "best.pt"):
        write(Path(name), "last week's")
    row = measure(
        TRAINING.replace("CLIP", clip), f"--batch-size=5 --seed={clip!r}", mode="training"
    )
    assert (row.status, row.batch_size, lasting(row)) == ("ok", 5, []), row.reason
    norms = [line for line in measure.log.splitlines() if line.startswith("norm")]
    assert len(norms) > 5
    assert len({*norms}) == 1
    assert (norms[0] == "norm 0.5000") == ("0.5" in clip)
    assert {file.name: file.read_text()[:4] for file in Path().iterdir()} == {
        **dict.fromkeys(("train.log", "best.pt"), "last"),
        "train.py": "impo",
    }
    found = measure.said[-1]
    assert "model (Net, 36 weights), inputs [5, 8], the loss cross_entropy in 2 backward" in found


CLEARS_ITS_OUTPUT = """
    import os, pathlib, shutil
    shutil.rmtree("out")
    os.makedirs("out/logs")
    os.rename("notes", "notes.old")
    assert open("notes.old").read() == "last week's"
    open("draft", "w").write("new")
    os.replace("draft", "best.pt")
    assert open("best.pt").read() == "new"
    pathlib.Path("out/kept").unlink(missing_ok=True)
    open("scratch", "w").close()
    os.remove("scratch")
    Net()(x)
"""


def test_what_it_would_delete_or_move_stays(measure):
    names = ("out/kept", "out/logs/first", "notes", "best.pt")
    for name in names:
        write(Path(name), "last week's")
    row = measure(CLEARS_ITS_OUTPUT)
    assert row.status == "ok", row.reason
    files = (file for file in Path().rglob("*") if file.is_file() and file.name != "train.py")
    assert {str(file): file.read_text() for file in files} == dict.fromkeys(names, "last week's")


@pytest.mark.parametrize("kind", ["performance", "accuracy"])
@pytest.mark.parametrize("script", [GAN, BY_PARTS], ids=["gan", "by parts"])
def test_a_step_of_several_modules_is_compiled_and_checked(measure, script, kind):
    row = measure(script, mode="training", backend="aot_eager", kind=kind)
    assert (row.status, row.batch_size, lasting(row)) == ("ok", 6, []), row.reason
    assert row.unique_graphs >= 1


def test_inference_takes_a_whole_method_and_not_only_its_first_part(measure):
    row = measure(BY_PARTS, backend="aot_eager")
    assert (row.status, row.flops, row.graph_breaks) == ("ok", 2 * 6 * 8 * (8 + 4), 0), row.reason


def test_of_several_modules_the_user_chooses(measure):
    row = measure(GAN)
    assert "several modules: maker (Net), critic (Net). Choose one with --param" in row.reason
    assert measure(GAN, params={"module": "maker"}).flops == 2 * 6 * 8 * 8
    assert measure(GAN, params={"module": "critic"}, mode="training").status == "ok"


def test_autocast_and_a_batch_that_comes_second_are_the_scripts(measure):
    row = measure(
        """
        model = Net()
        with torch.inference_mode(), torch.autocast("cpu"):
            model(torch.randn(35, args.batch_size, 8))
        """
    )
    assert (row.precision, row.amp_dtype, row.batch_size, lasting(row)) == (
        "amp",
        "bfloat16",
        6,
        [],
    )


def test_updates_by_hand_and_a_function_of_its_own_are_taken(measure):
    row = measure(
        """
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda _, x: 2 * x)
            backward = staticmethod(lambda _, gradient: 2 * gradient)
        model, total = Net(), torch.zeros(2)
        while True:
            losses = torch.zeros(2)
            losses[1] = Twice.apply(model(x)["logits"]).square().mean()
            losses.sum().backward()
            for weight in model.parameters():
                weight.data.add_(weight.grad, alpha=-0.1)
        """,
        mode="training",
    )
    assert row.status == "ok", row.reason
    assert "no optimizer" in measure.said[-1]


@pytest.mark.parametrize(
    ("body", "options", "status", "words"),
    [
        ("Net()(x)", {"mode": "training"}, "failed", "without a backward pass"),
        ("print(x)", {}, "failed", "without calling a module"),
        ("", {"arguments": "--typo"}, "failed", "unrecognized arguments: --typo"),
        ("open('absent.yaml')", {}, "failed", "Relative paths start in"),
        ("net = Net(); net(x)", {"params": {"module": "nte"}}, "failed", "module named nte"),
        ("Net()(x)", {"batch_size": 2}, "skipped", "among the script's own arguments"),
    ],
)
def test_what_cannot_be_taken_says_why(measure, body, options, status, words):
    row = measure(body, **options)
    assert (row.status, words in row.reason) == (status, True), row.reason
