"""The count of a step's arithmetic, against sums done by hand and against torch's own counter."""

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchfleet.scheduler.child.measure.flops import FlopCounter


def count(step):
    with FlopCounter() as counter:
        step()
    return counter.flops


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Linear(6, 5), (2, 3, 6)),
        (lambda: nn.Conv2d(4, 6, 3, stride=2), (2, 4, 9, 9)),
        (lambda: nn.ConvTranspose1d(4, 6, 3), (2, 4, 9)),
    ],
)
def test_a_training_step_agrees_with_torch(layer, shape):
    module, x = layer(), torch.ones(shape, requires_grad=True)
    with FlopCounterMode(display=False) as theirs:
        module(x).sum().backward()
    assert count(lambda: module(x).sum().backward()) == theirs.get_total_flops()


def test_fused_attention_and_recurrent_layers_count():
    heads = torch.ones(2, 3, 10, 8)
    attend = nn.functional.scaled_dot_product_attention
    assert count(lambda: attend(heads, heads, heads)) == 2 * 2 * (2 * 3 * 10 * 10 * 8)
    with torch.no_grad():
        lstm = nn.LSTM(6, 4)
        assert count(lambda: lstm(torch.ones(5, 2, 6))) == 2 * (5 * 2) * 4 * 4 * (6 + 4)


def test_no_product_is_null_and_not_zero():
    assert count(lambda: torch.ones(3).sin()) is None
