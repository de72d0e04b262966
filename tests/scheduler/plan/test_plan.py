import json
import shutil

import pytest

from benchfleet.scheduler.store.run import decode_plan
from benchfleet.schemas.setting import stated
from tests.support.commands import cli
from tests.support.stores import make_plan, store_run

SMOKE = [
    "dlrm_recommender",
    "gpt_decoder",
    "lstm_lm",
    "residual_cnn",
    "transformer_encoder",
    "unet",
]


def plan(*flags):
    done = cli("plan", *flags, "--format", "json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def models(*flags):
    return [sorted(partition["models"]) for partition in plan(*flags)["partitions"]]


@pytest.fixture
def saved(tmp_path):
    def save(*flags):
        plan(*flags, "--save", tmp_path / "plan.json")
        return decode_plan((tmp_path / "plan.json").read_bytes(), "plan.json")

    return save


@pytest.fixture
def letters(zoo):
    for name in "abcdef":
        zoo.add(name)
    return zoo


def test_with_nothing_selected_it_is_smoke_in_one_partition():
    assert plan() == plan("--suite", "smoke")
    assert models() == [SMOKE]
    assert set(plan()["partitions"][0]) == {"partition_id", "models", "estimated_s"}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "abcdef"),
        (["--models", "a,c", "--models", "f"], "acf"),
        (["-k", "A|b", "-k", "e"], "abe"),
        (["-x", "[a-c]", "--exclude-exact", "e"], "df"),
        (["--only", "d", "-x", "d"], "d"),
    ],
)
def test_selection(letters, flags, expected):
    assert models("--zoo", letters, *flags) == [list(expected)]


def test_a_lone_model_folder_is_a_zoo(letters):
    assert models("--zoo", letters.path / "c") == [["c"]]


def test_a_zoo_shadows_a_built_in_name_and_a_suite_still_selects(zoo, saved):
    zoo.add("unet")
    zoo.add("other")
    shadowed = saved("--zoo", zoo, "--suite", "smoke")
    assert sorted(shadowed.models) == SMOKE
    assert (shadowed.models["unet"].zoo, shadowed.models["lstm_lm"].zoo) == (str(zoo), None)


def test_planning_imports_no_model_code(zoo):
    zoo.add("bomb", top="raise SystemExit")
    assert models("--zoo", zoo) == [["bomb"]]


def test_only_lands_in_whichever_partition_is_asked_for(letters):
    flags = ["--zoo", letters, "--only", "a", "--total-partitions", 4, "--partition-id"]
    assert [models(*flags, k) for k in range(4)] == [[["a"]]] * 4


def test_contiguous_filters_after_the_cut_and_balanced_before(letters):
    flags = ["--zoo", letters, "--total-partitions", 2, "-k", "[abc]"]
    assert models(*flags, "--strategy", "contiguous") == [["a", "b", "c"], []]
    assert sorted(map(len, models(*flags))) == [1, 2]


def test_a_suite_crosses_settings_and_flags_override_it(letters, tmp_path, saved):
    suite = tmp_path / "suite.yaml"
    suite.write_text(
        "models: ['[a-c]']\nexclude: [b]\nmethod: {repeat: 9, threads: 2}\nsettings:\n"
        "  - {mode: [inference, training], backend: [eager, jit]}\n  - {precision: amp}\n"
    )
    whole = saved("--zoo", letters, "--suite", suite)
    assert (list(whole.models), len(whole.cases)) == (["a", "c"], 10)
    narrowed = saved("--zoo", letters, "--suite", suite, "--training", "--float32", "-n", 4)
    assert [(s.mode, s.backend, s.precision) for s in narrowed.settings] == [
        ("training", backend, "float32") for backend in ("eager", "jit", "inductor")
    ]
    assert (narrowed.method.repeat, narrowed.method.threads) == (4, 2)


def test_the_fingerprint_follows_the_request_and_not_the_path(letters, tmp_path):
    copy = shutil.copytree(letters, tmp_path / "elsewhere")
    original = plan("--zoo", letters)["fingerprint"]
    assert plan("--zoo", copy, "--timeout", 5, "--results", "x")["fingerprint"] == original
    changes = [["--amp"], ["--total-partitions", 2], ["-x", "a"], ["--repeat", 3], ["--no-skip"]]
    fingerprints = {plan("--zoo", letters, *change)["fingerprint"] for change in changes}
    (copy / "a/metadata.yaml").write_text("default_eval_bsize: 2")
    assert len(fingerprints | {original, plan("--zoo", copy)["fingerprint"]}) == len(changes) + 2


def test_variants_in_the_environment_are_identity_but_cache_folders_are_not(monkeypatch, saved):
    plain = saved().cases[0]
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "/somewhere")
    assert saved().cases[0].case_id == plain.case_id
    monkeypatch.setenv("TORCHINDUCTOR_CPP_WRAPPER", "1")
    wrapped = saved().cases[0]
    assert wrapped.case_id != plain.case_id
    assert wrapped.setting.variant("cpu") == "TORCHINDUCTOR_CPP_WRAPPER=1"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--inductor -dcuda -n10 --no-translation-validation --ci --timing --explain", {}),
        ("--print-compilation-time --cold-start-latency --device cuda", {}),
        ("--disable-cudagraphs", {"cudagraphs": False}),
        ("--dynamic-shapes", {"dynamic": "shapes"}),
        ("--dynamic-shapes --dynamic-batch-only", {"dynamic": "batch"}),
        ("--freezing --channels-last", {"freezing": True, "channels_last": True}),
        ("--inductor-compile-mode max-autotune", {"compile_mode": "max-autotune"}),
        ("--inductor --export-aot-inductor", {"backend": "aot_inductor"}),
        ("--export --deterministic", {"backend": "export", "deterministic": True}),
        ("--amp --amp-dtype bfloat16", {"precision": "amp", "amp_dtype": "bfloat16"}),
    ],
)
def test_upstreams_flags(saved, flags, expected):
    (setting,) = saved("--models", "unet", "-d", "cuda", *flags.split()).settings
    assert stated(setting) == {"device": "cuda"} | expected


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--total-partitions 4 --partition-id 4", "of 4 partition(s) the ids are 0 to 3"),
        ("--models unett", "did you mean 'unet'"),
        ("--suite smok", "did you mean 'smoke'"),
        ("--zoo nowhere", "no such folder"),
        ("-k nothing_matches", "the filters and settings leave none"),
        ("-k (", "not a regular expression"),
        ("--amp-dtype float16", "needs --amp"),
        ("--batch-size 0", "not in the range"),
        ("--time-budget nan", "time-budget"),
        ("--history nowhere", "no such results folder"),
        ("--no-such-flag", "No such option"),
    ],
)
def test_bad_requests(flags, complaint):
    done = cli("plan", *flags.split())
    assert done.exit_code == 2
    assert complaint in done.stderr


def test_costs_come_from_history_then_metadata_then_what_is_typical(zoo, tmp_path, saved):
    zoo.add("measured", metadata="cost_s: 999")
    zoo.add("stated", metadata="cost_s: {tiny: 1, full: 30}")
    zoo.add("new")
    history = tmp_path / "history.csv"
    history.write_text(
        "dev,name,batch_size,speedup,abs_latency,compilation_latency\n"
        "cuda,measured,4,3.0,100,6\ncuda,new,0,0.0000\n"
    )
    costs = saved("--zoo", zoo, "--history", history).model_costs_s
    assert costs == {"measured": 6 + 35 * 0.1 + 35 * 0.3, "stated": 30, "new": 25}


def test_history_prefers_the_same_setting_but_takes_any(letters, tmp_path, saved):
    rows = {"a": {"wall_s": 10.0}, "b": {"wall_s": 50.0, "device": "cuda"}}
    store_run(tmp_path / "past", make_plan(["a", "b"]), rows=rows)
    store_run(tmp_path / "past", make_plan(["a"]), rows={"a": {"wall_s": 90.0, "mode": "training"}})
    flags = ["--zoo", letters, "--models", "a,b", "-d", "cpu", "--history", tmp_path / "past"]
    assert saved(*flags).model_costs_s == {"a": 10, "b": 50}
    assert saved(*flags, "--training").model_costs_s == {"a": 90, "b": 50}


def test_shards_that_write_into_their_history_still_agree_on_the_plan(letters, tmp_path, saved):
    (tmp_path / "results").mkdir()
    flags = ["--zoo", letters, "--total-partitions", 2, "--history", tmp_path / "results"]
    first = saved(*flags)
    rows = {name: {"wall_s": 10.0**k} for k, name in enumerate(first.partitions[0].models)}
    store_run(tmp_path / "results", first, [0], rows=rows)
    assert saved(*flags).fingerprint == first.fingerprint


def test_results_that_were_not_given_do_not_change_the_plan(letters, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = plan("--zoo", letters, "--total-partitions", 2)
    store_run("results", make_plan(["a", "b"]), rows={"a": {"wall_s": 1e4}, "b": {"wall_s": 1.0}})
    assert plan("--zoo", letters, "--total-partitions", 2) == before


def test_the_matrix_has_a_job_for_each_partition_with_work(letters):
    flags = ["--zoo", letters, "--models", "a,b", "--total-partitions", 3]
    matrix = json.loads(cli("plan", *flags, "--format", "github-matrix").stdout)
    assert matrix == {"include": [{"partition_id": k, "total_partitions": 3} for k in (0, 1)]}


def test_a_plan_file_is_taken_as_it_is_or_refused(letters, tmp_path):
    file = tmp_path / "plan.json"
    made = plan("--zoo", letters, "--total-partitions", 3, "--training", "--save", file)
    assert plan("--plan", file) == made
    assert "run as it is" in cli("plan", "--plan", file, "--amp").stderr
    assert "has 3" in cli("plan", "--plan", file, "--total-partitions", 2).stderr
    file.write_text(file.read_text().replace("training", "inference"))
    assert "does not match its fingerprint" in cli("plan", "--plan", file).stderr
    file.write_text("[")
    assert "not a plan file" in cli("plan", "--plan", file).stderr


def test_plan_lists_the_cases_and_says_why_one_cannot_run(zoo):
    zoo.add("a")
    zoo.add("b", metadata="not_implemented: [{test: train}]")
    flags = ["--zoo", zoo, "--training", "--backend", "export", "--backend", "eager"]
    cases = json.loads(cli("plan", *flags, "--format", "json").stdout)["cases"]
    found = {(one["model"], "export" in one["setting"]): one["cannot_run"] for one in cases}
    assert found["a", False] is None
    assert found["a", True].startswith("training cannot take --backend export")
    assert "not_implemented" in found["b", False]
    assert "3 cannot run" in cli("plan", *flags).stderr
