"""The ranks together must give what one process does."""

import pytest

from tests.support.zoos import RANKS

pytestmark = pytest.mark.usefixtures("no_search_for_causes")

IN_TURN = "float64, one process, batches in turn"
ODD_PARTS = {
    "init": """
    self.scale, self.unused = torch.nn.Parameter(torch.tensor(2.0)), torch.nn.Linear(2, 2)
    self.lazy = torch.nn.LazyLinear(8)
    self.blocks = torch.nn.ModuleList(torch.nn.Sequential(torch.nn.Linear(8, 8)) for _ in "abc")
    self.blocks[0][0].weight = self.layer.weight
    """,
    "forward": """
    for block in self.blocks: y = block(y).tanh()
    y = types.SimpleNamespace(value=self.lazy(y) * self.scale)
    """,
    "top": "import types",
}
TARGETS = """
def example_targets(batch_size): return torch.randint(8, (batch_size,))
def loss(output, targets): return torch.nn.functional.cross_entropy(output, targets)
"""
NORM = {"init": "self.norm = torch.nn.BatchNorm1d(8)", "forward": "y = self.norm(y).relu()"}
MLP = {"init": "self.out = torch.nn.Linear(8, 8)", "forward": "y = self.out(y.relu())"}
PLAN = "def tensor_parallel(model, mesh): return {'layer': ColwiseParallel(), 'out': %s}"
OWN = """
for one in self.parameters() if %s else ():
    one.register_post_accumulate_grad_hook(lambda one: dist.all_reduce(one.grad))
"""
OWN_DATA = "def example_inputs(batch_size): return torch.randn(batch_size, 8) + RANK"


@pytest.fixture
def check(pair_of_workers):
    return lambda top="", **code: pair_of_workers.measure(top=RANKS + top, kind="accuracy", **code)


@pytest.mark.parametrize(
    ("code", "reference"),
    [
        (ODD_PARTS, IN_TURN),
        (ODD_PARTS | {"parallel": "fsdp"}, IN_TURN),
        ({"bottom": TARGETS, "backend": "aot_eager"}, IN_TURN),
        (NORM, IN_TURN),
        ({"forward": "y = torch.nn.functional.dropout(y)", "parallel": "fsdp"}, IN_TURN),
        ({"bottom": "def example_inputs(n): return torch.ones(n, 8)"}, IN_TURN),
        (MLP | {"bottom": PLAN % "RowwiseParallel()", "parallel": "tp"}, "float64, one process"),
    ],
)
def test_sound_models_pass_against_the_best_reference_that_they_allow(check, code, reference):
    row = check(**code)
    assert (row.status, row.accuracy_reference, row.suspect) == ("ok", reference, None), row.reason
    assert row.tensors_compared >= 4


@pytest.mark.parametrize(
    ("code", "mismatch"),
    [
        (
            {"init": "self._ddp_params_and_buffers_to_ignore = ['layer.bias', '.layer.bias']"},
            "gradient of layer.bias: RMS error",
        ),
        (
            NORM
            | {"top": "torch.nn.parallel.DistributedDataParallel._post_forward = lambda _, y: y"},
            "gradient of layer.weight: RMS error",
        ),
        (
            MLP
            | {"bottom": PLAN % "RowwiseParallel(output_layouts=Partial())", "parallel": "tp"}
            | {"top": "from torch.distributed.tensor import Partial", "mode": "inference"},
            "output: RMS error",
        ),
        ({"init": OWN % False, "bottom": OWN_DATA, "parallel": "own"}, "the first rank's copy"),
        (
            {"forward": "if RANK and torch.compiler.is_compiling(): y = y + 1"}
            | {"backend": "aot_eager", "mode": "inference"},
            "against one process, on rank 1",
        ),
    ],
)
def test_a_missing_all_reduce_or_one_wrong_rank_fails(check, code, mismatch):
    row = check(**code)
    assert row.status == "accuracy_failed" and mismatch in row.reason, row.reason


@pytest.mark.parametrize(
    ("code", "reference", "cause"),
    [
        ({"init": OWN % True, "bottom": OWN_DATA, "parallel": "own"}, "eager on", "its own ranks"),
        ({"forward": "assert y.dtype != torch.float64"}, "one process", "AssertionError"),
        (
            {"forward": "assert not RANK or y.dtype != torch.float64", "mode": "inference"},
            "float64, one process",
            "AssertionError",
        ),
    ],
)
def test_a_check_without_float64_on_any_rank_says_so(check, code, reference, cause):
    row = check(**code)
    assert row.status == "ok" and row.accuracy_reference.startswith(reference), row.reason
    (doubt,) = row.suspect
    assert doubt.startswith("no float64 reference: ") and cause in doubt


COMPILED = "if torch.compiler.is_compiling(): "


@pytest.mark.parametrize(
    ("code", "subject", "call"),
    [
        (
            {
                "init": "self.register_buffer('seen', torch.zeros(()))",
                "forward": "self.seen.add_(1)\n" + COMPILED + "self.seen.add_(1)",
            },
            "buffer seen",
            1,
        ),
        (
            {
                "init": "torch.manual_seed(0); self.first = torch.randn(4, 8)",
                "bottom": "def example_inputs(n): torch.manual_seed(0); return torch.randn(4, 8)",
                "forward": COMPILED + "y = self.layer(self.first)",
                "parallel": "own",
                "mode": "inference",
            },
            "output",
            4,
        ),
    ],
    ids=["a buffer", "other inputs"],
)
def test_ranks_are_checked_as_closely_as_one_device(check, code, subject, call):
    row = check(backend="aot_eager", **code)
    assert (row.failure, row.failure_subject) == ("mismatch", subject), row.reason
    assert row.failure_numbers["call"] == call


def test_the_ranks_unpickle_nothing_from_each_other(check):
    top = "torch.distributed.distributed_c10d._tensor_to_object = None"
    assert check(top).status == "ok"


def test_a_check_that_could_not_miss_the_all_reduce_says_so(check):
    row = check(bottom="def example_inputs(n): return torch.zeros(n, 8)")
    assert row.status == "ok" and "not checked: the all-reduce" in row.suspect[0]


def test_a_transformers_model_is_split_by_its_own_plan(check):
    """This one has tied embeddings, dropout, and norms that see only their rank's heads."""
    code = """
    import transformers
    def build():
        return transformers.Qwen3ForCausalLM(transformers.Qwen3Config(
            vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, head_dim=4,
            num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True,
            attention_dropout=0.1, use_cache=False,
        ))
    def example_inputs(batch_size):
        tokens = torch.randint(32, (batch_size, 6))
        return {"input_ids": tokens, "labels": tokens}
    """
    row = check(bottom=code, parallel="tp")
    assert (row.status, row.accuracy_reference) == ("ok", "float64, one process"), row.reason
    assert [doubt[:20] for doubt in row.suspect] == ["not checked: dropout"]
