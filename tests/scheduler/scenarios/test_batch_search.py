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


@pytest.mark.slow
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


def searched(zoo, tmp_path, step, in_use=2, most=4):
    """What --write said, and the sizes that it wrote."""
    folder = zoo.add("model", forward=step, metadata=f"default_eval_bsize: {in_use}\n")
    flags = ["--zoo", zoo, "--backend=eager", "--executor=local", "-n3", "-t1", "--write"]
    done = run(*flags, f"--max-batch-size={most}", cwd=tmp_path, command="search-batch-size")
    assert done.returncode == 0, done.stderr
    devices = yaml.safe_load((folder / "metadata.yaml").read_text()).get("devices", {})
    return done.stderr, [entry["eval_batch_size"] for entry in devices.values()]


def once_at(size, tmp_path, action):
    """A line of `forward` that acts only in the first process that has that size."""
    mark = tmp_path / "seen"
    first = f"os.getpid() == int(open('{mark}').read().split()[0])"
    noted = f"not print(os.getpid(), file=open('{mark}', 'a'), flush=True)"
    return f"len(x) == {size} and {noted} and {first} and {action}"


@pytest.mark.slow
def test_one_killed_trial_is_no_limit_and_a_gain_that_is_shown_is_written(zoo, tmp_path):
    step = f"time.sleep(0.03); {once_at(2, tmp_path, 'os.kill(os.getpid(), 9)')}"
    said, written = searched(zoo, tmp_path, step)
    assert written == [4]
    assert "now has batch size 4 (was 2; it takes " in said


@pytest.mark.slow
def test_a_best_that_was_luck_is_not_written(zoo, tmp_path):
    step = f"time.sleep(0 if {once_at(4, tmp_path, 'True')} else len(x) ** 2 / 200)"
    said, written = searched(zoo, tmp_path, step)
    assert written == []
    assert "keeps batch size 2: 4 was not shown to be faster" in said


@pytest.mark.slow
def test_a_size_beyond_the_search_is_left_alone(zoo, tmp_path):
    said, written = searched(zoo, tmp_path, "time.sleep(0.03)", in_use=512, most=2)
    assert written == []
    assert "keeps batch size 512: it was not tried" in said


@pytest.mark.parametrize(
    ("above", "body", "below"),
    [
        ("# Licence\n\n# Owner\n---\n", "# Sizes\ndefault_eval_bsize: 2\n", ""),
        ("%YAML 1.1\n# Note\n--- # begins\n", "default_eval_bsize: 2\n", "...\n# After\n"),
        ("# Only this\n---\n", "", ""),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_comments_outside_the_documents_markers_stay(tmp_path, above, body, below, line_end):
    text = (above + body + below).replace("\n", line_end)
    edited = with_batch_size(tmp_path / "m.yaml", text, "A10", "inference", 9)
    entry = "devices:\n  A10:\n    eval_batch_size: 9\n"
    assert edited == (above + body + entry + below).replace("\n", line_end)
