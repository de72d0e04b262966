"""The operators' grids, their names, and timing in loops."""

import pytest
import torch

from benchfleet.model_zoo import operators
from benchfleet.scheduler.child.accuracy.further import check_accuracy
from benchfleet.scheduler.child.workloads import workload_for
from benchfleet.schemas.suite import Operators
from tests.model_zoo.loading import code_and_spec, loaded_model
from tests.support.commands import cli, planned_cases

BOTH = ["inference", "training"]
SHORT = operators.models(Operators(), ["cpu"], BOTH)


@pytest.mark.slow
def test_every_short_case_runs_and_passes_the_accuracy_check():
    assert len({model.operator for model in SHORT}) >= 25
    for model in SHORT:
        with loaded_model(model.name, mode=model.metadata.params["mode"]) as loaded:
            step = workload_for(loaded).step("backend")
            torch.testing.assert_close(step(), step(), msg=model.name)
            assert check_accuracy(loaded, None).mismatch is None, model.name


def test_every_long_case_builds():
    long = operators.models(Operators(tag="long"), ["cpu"], ["inference"])
    assert len(long) > 3 * len(SHORT)
    for model in long:
        with code_and_spec(model.name) as (code, spec), torch.device("meta"):
            assert isinstance(code.hook("build", spec)(), torch.nn.Module)
            assert code.hook("example_inputs", spec)(1), model.name


@pytest.mark.parametrize(
    "name",
    [
        "add_M64_N64_K64_cpu",
        "add_M1_N1_K1_cpu_bwd2_BACKWARD",
        "add_in_one[64,1,64]_in_two[1,64,1]_cpu_dtypetorch.bfloat16",
        "arange_start0_end1000_step2.5_cpu_dtypetorch.float32",
        "as_strided_M8_N8_size(2,2)_stride(1,1)_storage_offset0_cpu",
        "batchnorm_M1_N256_K3136_cpu_trainingTrue_cudnnFalse_bwdall_BACKWARD",
        "channel_shuffle_batch_size4_channels_per_group32_height32_width32_groups4_channel_lastTrue",
    ],
)
def test_names_are_upstreams(name):
    assert name in {model.name for model in SHORT}


@pytest.mark.parametrize(("which", "gradients"), [("all", 2), ("1", 1)])
def test_a_backward_case_computes_only_the_gradients_in_its_name(which, gradients):
    with loaded_model(f"add_M1_N1_K1_cpu_bwd{which}_BACKWARD", mode="training") as loaded:
        assert len(workload_for(loaded).step("eager")()) == gradients


def test_layouts_and_dtypes_reach_the_operator():
    name = "gelu_N1_C3_H128_W128_cpu_dtypetorch.bfloat16_channels_lastTrue"
    with loaded_model(name) as loaded:
        (images,) = loaded.inputs
    assert images.dtype == torch.bfloat16
    assert images.is_contiguous(memory_format=torch.channels_last)


def test_flags_choose_operators_direction_and_device(tmp_path):
    cases, _ = planned_cases(tmp_path, "--operators", "addmm", "--training", "--device", "cuda")
    setting = {"mode": "training", "device": "cuda", "backend": "eager"}
    assert cases == [("addmm_M64_N64_K64_cuda_bwdall_BACKWARD", setting)]


def test_a_name_alone_decides_the_setting(tmp_path):
    cases, _ = planned_cases(tmp_path, "--only", "add_M1_N1_K1_cpu_bwd1_BACKWARD")
    assert cases[0][1] == {"mode": "training", "device": "cpu", "backend": "eager"}
    refused = cli("plan", "--only", "add_M1_N1_K1_cpu", "--device", "cuda")
    assert refused.exit_code == 2
    assert "another device" in refused.stderr


def test_an_unknown_operator_is_refused_with_the_nearest():
    assert "did you mean 'matmul'" in cli("plan", "--operators", "matmull").stderr


def test_a_sample_is_one_call_though_many_were_timed(plain_worker):
    counting = """
        import time
        CALLS = []
        def slow(x):
            CALLS.append(x)
            if len(CALLS) % 500 == 0:
                print("calls", len(CALLS))
    """
    metadata = "workload: operator"
    row = plain_worker.measure(
        "slow(0)\nreturn x",
        top=counting,
        metadata=metadata,
        backend="eager",
        method={"repeat": 100},
    )
    assert (row.status, row.batch_size, len(row.samples_ms)) == ("ok", None, 100)
    assert "calls 500" in plain_worker.outcome.log
