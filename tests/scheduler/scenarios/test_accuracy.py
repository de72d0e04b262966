import pytest

pytestmark = pytest.mark.usefixtures("no_search_for_causes")

COMPILED = "if torch.compiler.is_compiling(): "
WRONG_BACKWARD = """
class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x.clone()
    @staticmethod
    def backward(ctx, grad): return 2 * grad
"""


@pytest.fixture
def check(plain_worker):
    return lambda *code, **options: plain_worker.measure(*code, kind="accuracy", **options)


@pytest.mark.parametrize("precision", ["float32", "amp"])
def test_a_correct_model_with_dropout_and_running_statistics_passes(check, precision):
    row = check(
        "y = torch.nn.functional.dropout(self.norm(y), 0.5, self.training)",
        init="self.norm = torch.nn.BatchNorm1d(8)",
        mode="training",
        precision=precision,
    )
    assert (row.status, row.accuracy_reference) == ("ok", "float64"), row.reason
    assert row.tensors_compared == sum({"output": 1, "loss": 1, "grads": 4, "buffers": 3}.values())
    assert (row.batch_size, row.batch_size_source, row.speedup) == (4, "accuracy_cap", None)


@pytest.mark.parametrize(
    ("code", "setting", "complaint"),
    [
        ({"forward": COMPILED + "y = y * 1.001"}, {}, "output: RMS error"),
        ({"forward": COMPILED + "y = y * 1.1"}, {"precision": "amp"}, "output: RMS error"),
        (
            {"forward": "y = y.repeat(500, 500)\n" + COMPILED + "y[0, 0] += 0.01"},
            {},
            "output: largest error",
        ),
        (
            {"forward": "y = {'a': y, 'b': y.argmax() + torch.compiler.is_compiling()}"},
            {},
            "['b']: 1",
        ),
        ({"forward": COMPILED + "y = y[:1]"}, {}, "output has shape [1, 8]"),
        ({"forward": COMPILED + "y = y.masked_fill(y > 0, torch.nan)"}, {}, "on one side only"),
        (
            {"top": WRONG_BACKWARD, "forward": COMPILED + "y = Twice.apply(y)"},
            {"mode": "training"},
            "gradient of layer.weight: RMS error",
        ),
        (
            {
                "init": "self.register_buffer('seen', torch.zeros(1))",
                "forward": "self.seen += 1 + torch.compiler.is_compiling()",
            },
            {"mode": "training"},
            "buffer seen",
        ),
        ({"forward": "y = y * torch.nan"}, {}, "output is all NaN"),
        ({"forward": "y = 'no tensor'"}, {}, "nothing was compared"),
        ({"forward": "y = y[:0]"}, {}, "nothing was compared"),
        (
            {"bottom": "Model.forward = torch.autocast('cpu', enabled=False)(Model.forward)"},
            {"precision": "amp"},
            "amp was not active",
        ),
        ({"forward": "y = y + int.from_bytes(os.urandom(4)) / 2**32"}, {}, "two eager runs differ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_must_never_pass(check, code, setting, complaint):
    row = check(**code, **setting)
    assert row.status == "accuracy_failed", row.reason
    assert complaint in row.reason


def test_the_tolerance_comes_from_metadata(check):
    row = check(COMPILED + "y = y * 1.001", metadata="tolerance: {float32: 1e-2}")
    assert (row.status, row.accuracy_tolerance) == ("ok", 0.01)
    assert row.accuracy_margin == pytest.approx(0.1, rel=0.05)


def test_without_a_usable_reference_eager_stands_in_and_the_row_says_so(check):
    spoiler = "assert y.dtype == torch.float32"
    right = check(spoiler)
    assert (right.status, right.accuracy_reference) == ("ok", "eager")
    assert "no float64 reference" in right.suspect[0]
    assert check(f"{spoiler}\n{COMPILED}y = y * 1.01").status == "accuracy_failed"


def test_a_backend_that_compiled_nothing_does_not_pass(check):
    row = check(bottom="Model.forward = torch.compiler.disable(Model.forward)")
    assert row.status == "failed"
    assert "zero graphs" in row.reason


# As CUDA's fused dropout does: one operator, whose mask depends on the dtype.
FUSED_DROPOUT = """
library = torch.library.Library("aten", "IMPL")
def dropout(x, p, train):
    mask = torch.rand_like(x) > p
    return x * mask / (1 - p), mask
library.impl("native_dropout", dropout, "CPU")
"""
OTHER_DRAWS = {
    "fused dropout": "y = torch.native_dropout(y.repeat(1, 64), 0.1, True)[0]",
    "a mask of its own": "y = y.repeat(1, 64); y = y * (torch.rand_like(y) > 0.1)",
    "faint noise": "y = y + 0.02 * torch.randn_like(y)",
    "drawn in place": "y = y + 0.02 * torch.empty_like(y).uniform_()",
}


@pytest.mark.parametrize("drawing", OTHER_DRAWS.values(), ids=OTHER_DRAWS)
def test_other_random_numbers_in_float64_do_not_widen_the_bound(check, drawing):
    top = FUSED_DROPOUT + WRONG_BACKWARD.replace("2 * grad", "1.02 * grad")
    right = check(drawing, top=top, mode="training")
    assert (right.status, right.accuracy_reference, right.suspect) == ("ok", "eager", None)
    wrong = check(f"{COMPILED}y = Twice.apply(y)\n{drawing}", top=top, mode="training")
    assert wrong.status == "accuracy_failed"
    assert "gradient of layer" in wrong.reason


# As memory-efficient attention does: it adds in any order, unless determinism is strict.
UNORDERED = """
@torch.library.custom_op("made_up::attend", mutates_args=())
def attend(x: torch.Tensor) -> torch.Tensor:
    lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    return x + lenient * x.dtype.itemsize**-20 * 4**20 * int.from_bytes(os.urandom(4)) / 2**32
attend.register_fake(torch.empty_like)
"""
REFUSED = "y = y.clone().put_(torch.tensor([0, 1]), x[0, :2], accumulate=False)"


@pytest.mark.parametrize("beside", ["", REFUSED], ids=["alone", "beside a refusal"])
def test_determinism_is_strict_for_all_that_can_have_it(check, beside):
    row = check(f"{beside}\ny = attend(y)", top=UNORDERED)
    assert (row.status, row.accuracy_reference) == ("ok", "float64"), row.reason


def test_asking_for_determinism_exempts_nothing(check):
    row = check(REFUSED, deterministic=True)
    assert row.status == "failed"
    assert "does not have a deterministic implementation" in row.reason
