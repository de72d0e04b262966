"""The switches and adjustments that upstream's jobs need, as a case process obeys them."""

import pytest
import torch

from benchfleet.scheduler.child.accuracy.closeness import Leeway, NotClose, check_close
from benchfleet.scheduler.child.compiler.backends.inductor import asked_options
from benchfleet.scheduler.child.errors import CaseFailure
from benchfleet.scheduler.child.protocol import Spec

INVARIANT = {"kind": "accuracy", "batch_invariant": True}


def test_a_model_that_treats_samples_apart_is_batch_invariant_in_eval(plain_worker):
    forward = "return {'each': torch.dropout(x * 3, 0.5, self.training), 'all': x.sum()}"
    row = plain_worker.measure(forward, mode="training", **INVARIANT)
    assert (row.status, row.batch_size, row.tensors_compared) == ("ok", 8, 1), row.reason
    assert (row.variant, row.unique_graphs) == ("batch_invariant", 1)


@pytest.mark.parametrize(
    ("forward", "status", "reason"),
    [
        (
            "return x * (1 + 1e-7 * (len(x) == 1))",
            "accuracy_failed",
            "in a batch of 1 as in one of 8",
        ),
        ("return x.sum()", "accuracy_failed", "nothing was compared"),
        ("return x * torch.nan", "accuracy_failed", "nothing was compared"),
    ],
)
def test_one_bit_or_nothing_to_compare_fails_batch_invariance(
    plain_worker, forward, status, reason
):
    row = plain_worker.measure(forward, backend="eager", **INVARIANT)
    assert (row.status, reason in row.reason, row.causes) == (status, True, None), row.reason


def test_an_unbacked_batch_cannot_be_branched_on_as_a_backed_one_can(plain_worker):
    forward = "y = y.relu() if x.shape[0] > 2 else y.tanh()"
    rows = [
        plain_worker.measure(forward, **one) for one in ({"dynamic": "batch"}, {"unbacked": True})
    ]
    assert [(row.status, row.graph_breaks) for row in rows] == [("ok", 0), ("ok", 1)]
    assert rows[1].variant == "dynamic_batch,unbacked"


def test_eval_mode_trains_the_module_in_eval(plain_worker):
    forward, setting = "assert not self.training", {"mode": "training", "backend": "eager"}
    assert plain_worker.measure(forward, eval_mode=True, **setting).status == "ok"
    assert plain_worker.measure(forward, **setting).status == "failed"


def test_a_warm_start_checks_accuracy_in_a_second_process(plain_worker, tmp_path):
    top = f"SECOND = os.path.exists('{tmp_path}/seen'); open('{tmp_path}/seen', 'w').close()"
    forward = "y = y + 1 if SECOND and torch.compiler.is_compiling() else y"
    row = plain_worker.measure(forward, top=top, kind="accuracy", method={"warm_start": True})
    assert (row.status, "on a warm start" in row.reason) == ("accuracy_failed", True)


def test_inductor_is_given_its_options(inductor_worker):
    forward = """
        import torch._inductor.config as config
        assert config.unroll_reductions_threshold == 3 and not config.split_reductions
    """
    options = "unroll_reductions_threshold=3,split_reductions=false"
    row = inductor_worker.measure(forward, inductor_config=options)
    assert (row.status, row.variant) == (
        "ok",
        "split_reductions=false,unroll_reductions_threshold=3",
    )


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("split_reduction=0", "did you mean 'split_reductions'"),
        ("split_reductions=no", "it takes True, False, 1 or 0"),
        ("unroll_reductions_threshold=many", "it takes a value of type int"),
        ("triton.cudagraphs=0", "--disable-cudagraphs"),
    ],
)
def test_a_bad_option_of_inductors_is_named(option, cause):
    with pytest.raises(CaseFailure, match=cause):
        asked_options(Spec(inductor_config=option))


def test_quantised_weights_take_little_over_a_quarter_of_the_memory(plain_worker):
    pytest.importorskip("torchao")
    wide = "self.layer = torch.nn.Sequential(*map(torch.nn.Linear, [8] + [256] * 15, [256] * 16))"
    plain, small = (
        plain_worker.measure(init=wide, backend="eager", quantization=how)
        for how in (None, "int8dynamic")
    )
    assert (small.status, small.variant) == ("ok", "int8dynamic"), small.reason
    assert 0.25 < small.peak_memory_bytes / plain.peak_memory_bytes < 0.4


def test_a_model_with_nothing_to_quantise_is_skipped(plain_worker):
    pytest.importorskip("torchao")
    row = plain_worker.measure(init="self.layer = torch.nn.ReLU()", quantization="int8weightonly")
    assert (row.status, "no linear layer" in row.reason) == ("skipped", True)


@pytest.mark.usefixtures("no_search_for_causes")
@pytest.mark.parametrize(("iou", "status"), [(0.9, "ok"), (0.99, "accuracy_failed")])
def test_masks_need_only_overlap_if_the_metadata_says_so(plain_worker, iou, status):
    forward = "y = y, torch.arange(100) >= (5 if torch.compiler.is_compiling() else 0)"
    metadata = f"adjustments: [{{mask_iou: {iou}}}]"
    row = plain_worker.measure(forward, metadata=metadata, kind="accuracy")
    assert row.status == status
    assert status == "ok" or "IoU is 0.9500, below 0.99" in row.reason


@pytest.mark.parametrize(("values", "multiple"), [(10, 10), (500, 8), (501, 3)])
def test_small_tensors_may_be_given_more_of_eagers_error(values, multiple):
    def check(times):
        three = ({"output": torch.full((values,), 1 + 1e-3 * k)} for k in (times, 1, 0))
        check_close(*three, 0, leeway=Leeway(noisy_small_tensors=True))

    check(multiple - 0.5)
    with pytest.raises(NotClose):
        check(multiple + 0.5)
