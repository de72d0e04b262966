"""`search-batch-size`, on a CPU whose memory is limited."""

import json

import pytest
import yaml

from benchfleet.model_zoo.metadata_edit import with_batch_size
from tests.support.commands import cli, query, run

# On its clock a step takes 1 ms, and 1 ms more for each sample. Each sample holds 50 MB.
HUNGRY = """
now = [0]
for module in list(sys.modules.values()):
    if module.__name__.endswith(".timing") and hasattr(module, "perf_counter_ns"):
        module.perf_counter_ns = lambda: now[0]

def example_inputs(batch_size):
    assert batch_size > 1, "one sample is too few"
    global held
    held = torch.ones(batch_size, 12_500_000)
    return (torch.randn(batch_size, 8),)
"""
METADATA = """\
# Tuned with care
default_eval_bsize: 4  # a guess
devices:
  NVIDIA A100: {eval_batch_size: 512}
"""


def test_it_finds_the_largest_and_the_best_and_writes_the_best(zoo, tmp_path):
    step = "now[0] += (len(x) + 1) * 10**6 if len(x) < 4 else len(x) * 10**6"
    folder = zoo.add("hungry", forward=step, bottom=HUNGRY, metadata=METADATA)
    fixed = zoo.add("fixed", metadata="ALLOW_CUSTOMIZE_BSIZE: false\ndefault_eval_bsize: 1\n")
    flags = ["--zoo", zoo, "--backend=eager", "--executor=local", "-n3", "-t1", "--format=json"]
    flags += ["--memory-limit=700MB", "--write"]
    done = run(*flags, cwd=tmp_path, command="search-batch-size")
    assert done.returncode == 0, done.stderr

    lines = json.loads(done.stdout)
    trials = {one["batch_size"]: one for one in lines if one["model"] == "hungry"}
    (largest,), (best,) = ([n for n in trials if trials[n][key]] for key in ("largest", "best"))
    assert best == 4
    assert trials[1]["outcome"] == "failed"
    assert trials[largest]["memory_bytes"] <= 630e6 < trials[largest]["memory_bytes"] + 75e6
    assert trials[largest + 1]["outcome"] in ("no headroom", "oom")
    assert trials[16]["outcome"] == "oom"
    written = (folder / "metadata.yaml").read_text()
    assert written.startswith(METADATA)
    assert yaml.safe_load(written)["devices"][trials[4]["device_name"]] == {"eval_batch_size": 4}

    skipped, found = query(tmp_path / "results")
    assert "fixed at 1" in skipped["reason"]
    assert "devices" not in (fixed / "metadata.yaml").read_text()
    assert (found["batch_size"], found["variant"]) == (4, "batch_search")
    assert found["largest_batch_size"] == largest


def test_a_model_that_ignores_its_batch_size_has_no_best(plain_worker):
    code = "def example_inputs(batch_size): return (torch.randn(3, 8),)"
    row = plain_worker.measure(bottom=code, backend="eager", batch_search=True)
    assert row.status == "failed"
    assert "inputs do not follow its batch size" in row.reason


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--batch-size=3"], "takes no --batch-size"),
        (["--write", "--only=hf:gpt2"], "has no folder of its own"),
        (["--write", "--only=unet", "--scale=tiny"], "for the full scale"),
        (["--write", "--only=unet", "--backend=eager,jit"], "metadata holds one size"),
    ],
)
def test_what_cannot_be_done_is_refused_before_the_search(flags, words):
    done = cli("search-batch-size", *flags)
    assert done.exit_code == 2
    assert words in done.stderr


def test_a_size_joins_the_cards_entry_and_no_other(tmp_path):
    text = "devices:\n  nvidia a100: &a\n    train_batch_size: 2  # fits\n  A10: *a\n"
    edited = with_batch_size(tmp_path / "m.yaml", text, "NVIDIA A100", "inference", 9)
    assert "# fits" in edited
    assert yaml.safe_load(edited)["devices"] == {
        "nvidia a100": {"train_batch_size": 2, "eval_batch_size": 9},
        "A10": {"train_batch_size": 2},
    }
