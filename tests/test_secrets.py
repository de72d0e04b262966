"""A secret reaches the case, and nothing that is stored or shown."""

import gzip
import json
import pickle
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import benchfleet
from benchfleet.scheduler.worker.process.log import HEAD_BYTES, TAIL_BYTES, Log
from benchfleet.schemas import masking
from benchfleet.schemas.masking import hidden, is_secret, learn, mask, revealed
from benchfleet.schemas.setting import Setting
from tests.support.commands import QUICK, cli, planned_cases, query, run
from tests.support.files import gate, night, write
from tests.support.stores import make_row

GIVEN, INHERITED, AMBIENT, PASSWORD = "gv-1a2b,3c4d", "inh/5e6f7a8b", "amb9c0d1e2f3", "pw4a5b6c"
SECRETS = (GIVEN, INHERITED, AMBIENT, PASSWORD)
BLABBING = """
told = [os.environ[name] for name in ("HF_TOKEN", "TORCHINDUCTOR_HUB_TOKEN", "SERVICE_API_KEY")]
open({seen!r}, "w").write(" ".join(told))
print("using", *told)
"""


@pytest.fixture(autouse=True)
def nothing_learnt(monkeypatch):
    monkeypatch.setattr(masking, "_known", [])


def stored(folder):
    """All the text in it, whatever a file's format."""
    texts = []
    for file in filter(Path.is_file, Path(folder).rglob("*")):
        if file.suffix in (".parquet", ".attempt"):
            texts.append(str(pq.read_table(file).to_pylist()))
        else:
            content = file.read_bytes()
            texts.append((gzip.decompress(content) if file.suffix == ".gz" else content).decode())
    return "\n".join(texts)


def shown(results):
    commands = [
        *(["summary", results, "--format", one] for one in ("table", "markdown", "json")),
        *(["export", results, "--format", one] for one in ("junit", "jsonl")),
        ["query", results, "select variant as v, * from attempts", "--format=json"],
        ["gate", "--actual", results, "--expected", results, "--format=markdown"],
        *([command, results] for command in ("status", "history", "explain", "report")),
        ["logs", results, "a"],
    ]
    outputs = []
    for command in commands:
        masking._known.clear()
        outputs.append(cli(*command).output)
    rows = benchfleet.open_results(results).to_pylist()
    return "\n".join([*outputs, Path("report.html").read_text(), str(rows)])


def leaked(text):
    return [secret for secret in SECRETS if secret in text]


def test_a_run_keeps_no_secret_and_its_plan_takes_them_from_the_environment(
    executor, zoo, tmp_path
):
    seen = tmp_path / "seen"
    top = BLABBING.format(seen=str(seen))
    zoo.add("a", top=top, init=f"raise OSError(f'no https://me:{PASSWORD}@host/ with {{told}}')")
    zoo.add("b", top=top)
    suite = {
        "models": ["a", "b"],
        "settings": {"env": {"HF_TOKEN": GIVEN, "SERVICE_API_KEY": AMBIENT}},
    }
    flags = ["--zoo", zoo, "--suite", write(tmp_path / "suite.yaml", json.dumps(suite)), *QUICK]
    inherited = {"TORCHINDUCTOR_HUB_TOKEN": INHERITED}
    done = executor.run(*flags, "--run-id=one", cwd=tmp_path, environment=inherited)
    assert seen.read_text() == " ".join(SECRETS[:3])
    assert "OSError: no https://me:***@host/ with ['***', '***', '***']" in done.stderr
    assert not leaked(done.stdout + done.stderr + stored("results") + shown("results"))

    again = ["--plan", "results/one/_plan.json", "--run-id=two"]
    refused = executor.run(*again, cwd=tmp_path, environment=inherited)
    assert refused.returncode == 2
    assert "set HF_TOKEN in the environment" in refused.stderr
    rotated = dict.fromkeys(["HF_TOKEN", "SERVICE_API_KEY", *inherited], "rotated-1")
    executor.run(*again, cwd=tmp_path, environment=rotated)
    assert seen.read_text() == "rotated-1 rotated-1 rotated-1"
    assert query("results", "select count(distinct case_id) n, count(*) m from results") == [
        {"n": 2, "m": 4}
    ]

    resumed = executor.run(*flags, "--resume", cwd=tmp_path)
    assert resumed.returncode == 2
    assert "TORCHINDUCTOR_HUB_TOKEN was set for one, and is absent" in resumed.stderr


@pytest.mark.slow
def test_each_arm_gets_its_own_secret(zoo, tmp_path):
    seen = tmp_path / "seen"
    note = f"print(os.environ['HF_TOKEN'], file=open('{seen}', 'a'), flush=True)"
    zoo.add("a", top=f"{note}\nraise OSError(os.environ['HF_TOKEN'] + os.environ['MY_SECRET'])")
    arms = [f"--baseline-env=HF_TOKEN={INHERITED}", f"--candidate-env=HF_TOKEN={GIVEN}"]
    flags = ["--zoo", zoo, *QUICK, "--executor=local", "--format=markdown", *arms]
    done = run(*flags, cwd=tmp_path, command="compare", environment={"MY_SECRET": AMBIENT})
    assert GIVEN in seen.read_text().split()
    assert "HF_TOKEN=" in done.stdout
    assert not leaked(done.stdout + done.stderr + stored("results") + shown("results"))


@pytest.mark.slow
def test_a_password_in_a_parameter_reaches_only_the_model(zoo, tmp_path):
    seen, address = tmp_path / "seen", f"postgres://me:{PASSWORD}@db/data"
    build = (
        f"def build(params):\n    open('{seen}', 'w').write(params['source'])\n    return Model()"
    )
    zoo.add("a", bottom=build, metadata=f"params: {{source: '{address}'}}")
    flags = ["--zoo", zoo, *QUICK, "--executor=local", f"--param=source={address}2"]
    done = run(*flags, cwd=tmp_path)
    assert seen.read_text() == f"{address}2"
    assert not leaked(done.stdout + done.stderr + stored("results"))


def test_what_an_earlier_release_stored_is_masked_when_shown_and_still_pairs():
    setting = Setting(device="cpu", env={"HF_TOKEN": GIVEN})
    old = night("old", {"a": 1, "b": 10}, [setting], variant=setting.variant("cpu"))
    said = f"OSError: {GIVEN} was refused by https://me:{PASSWORD}@host/"
    row = make_row(old, old.plan.cases[0], variant=setting.variant("cpu"), attempt=2)
    old.add(row.model_copy(update={"status": "failed", "reason": said, "suspect": [said]}), said)
    assert leaked(stored("old")) == [GIVEN, PASSWORD]
    assert "*** was refused by https://me:***@host/" in shown("old")
    assert not leaked(shown("old"))

    setting = Setting(device="cpu", env=hidden({"HF_TOKEN": "rotated"}))
    night("new", {"b": 20}, [setting], variant=setting.variant("cpu"))
    assert gate("new", "old").verdicts["b"] == "regressed"


def test_settings_that_differ_only_in_a_secret_are_refused(tmp_path):
    settings = [{"env": {"HF_TOKEN": value}} for value in (GIVEN, AMBIENT)]
    suite = write(tmp_path / "suite.yaml", json.dumps({"models": "unet", "settings": settings}))
    done = cli("plan", "--suite", suite)
    assert done.exit_code == 2
    assert "differ only in HF_TOKEN" in done.stderr


def test_a_rotated_token_is_the_same_plan(tmp_path, monkeypatch):
    plans = []
    for value in (GIVEN, AMBIENT):
        monkeypatch.setenv("TORCHINDUCTOR_HUB_TOKEN", value)
        plans.append(planned_cases(tmp_path, "--models", "unet")[1])
    assert plans[0] == plans[1]


@pytest.mark.parametrize(
    "variable",
    [
        *("HF_TOKEN=x", "PGPASSWORD=1234", "AWS_SECRET_ACCESS_KEY=/a+b", "OPENAI_API_KEY=abc"),
        *("npm_config__authToken=abc", "DB_PASS=abc", "MYSQL_PWD=abc", "GH_TOKEN_2=abc"),
    ],
)
def test_a_secret_is_known_by_its_name(variable):
    assert is_secret(*variable.split("="))


@pytest.mark.parametrize(
    "variable",
    [
        *("TOKENIZERS_PARALLELISM=false", "MAX_NEW_TOKENS=1000000", "PER_TOKEN_QUANT=int8"),
        *("PWD=/home/me", "HF_TOKEN_PATH=/a/b", "RAY_AUTH_MODE=token", "SPLIT_KEY=128"),
        *("TORCHINDUCTOR_POST_GRAD_PASS=1", "KEYBOARD=dvorak", "SSH_AUTH_SOCK=/a", "EOS_TOKEN=<e>"),
    ],
)
def test_a_setting_is_not_taken_for_one(variable):
    assert not is_secret(*variable.split("="))


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("redis://:p@ss@host:1/0 and me@example.org", "redis://:***@host:1/0 and me@example.org"),
        ("GET /x?a=1&access_token=abcdef&b=2", "GET /x?a=1&access_token=***&b=2"),
        ("{'HOME': '/root', 'HF_TOKEN': 'abc'}", "{'HOME': '/root', 'HF_TOKEN': '***'}"),
        ("token hf_" + "a1" * 17, "token ***"),
        ('x=a%2Fb%20c%27d or "a/b c\'d"', 'x=*** or "***"'),
        ("http://host:80/a, key=3, pad_token='x'", "http://host:80/a, key=3, pad_token='x'"),
    ],
)
def test_masking(text, masked):
    learn({"MY_SECRET": "a/b c'd"})
    assert mask(text) == masked


def test_a_masked_value_takes_the_real_one_to_a_worker():
    variables = pickle.loads(pickle.dumps(hidden({"HF_TOKEN": GIVEN, "N": "1"})))
    assert variables == {"HF_TOKEN": "***", "N": "1"}
    assert revealed(variables) == {"HF_TOKEN": GIVEN, "N": "1"}


def test_a_log_that_is_cut_keeps_no_part_of_a_secret():
    learn({"MY_SECRET": AMBIENT})
    log = Log()
    log.add(f"{AMBIENT} ".encode() * ((HEAD_BYTES + TAIL_BYTES) // 10))
    assert {*log.text().split(), *log.tail().split()} & {AMBIENT[:n] for n in range(13)} == set()
    assert not any(log.text().partition("]\n")[2].replace("***", "").split())
