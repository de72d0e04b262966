import pytest

from benchfleet.scheduler.scenarios.peak import known_peak


@pytest.mark.parametrize(
    ("card", "arithmetic", "tflops"),
    [
        ("NVIDIA A100-SXM4-40GB", "tf32", 156),
        ("NVIDIA A10", "float16", 125),
        ("NVIDIA H100 80GB HBM3", "bfloat16", 989.4),
        ("NVIDIA H100 NVL", "bfloat16", None),
        ("NVIDIA A10G", "float16", None),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "float32", None),
        ("Tesla T4", "bfloat16", None),
    ],
)
def test_only_the_very_card_has_a_known_peak(card, arithmetic, tflops):
    assert known_peak(card, arithmetic) == (tflops and tflops * 1e12)
