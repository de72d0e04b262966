"""The detector's two scenes, and the work that each gives it."""

import hashlib

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchfleet.scheduler.child.model.loaded_model import LoadedModel
from benchfleet.scheduler.child.state.tensors import tensors_in
from tests.model_zoo.loading import code_and_spec, forward, loaded_model

NAME = "vision_maskrcnn"
SCENES = [(None, 2), ("two_figures", 2), ("three_figures", 3)]


def regions_and_count(steps, **setting):
    """What the mask head was given in each step, and what `count` then said."""
    with code_and_spec(NAME, **setting) as (code, spec):
        loaded, regions = LoadedModel.build(code, spec), []
        loaded.module.model.roi_heads.mask_head.register_forward_hook(
            lambda _, inputs, __: regions.append(len(inputs[0]))
        )
        return regions, [code.hook("count", spec)(forward(loaded)) for _ in range(steps)]


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize(("scene", "figures"), SCENES)
def test_each_figure_sends_one_region_to_the_mask_head(scene, figures, mode):
    found = regions_and_count(5, input_set=scene, mode=mode, batch_size=2)
    assert found == ([2 * figures] * 5, [figures] * 5)


@pytest.mark.parametrize(("scene", "figures"), SCENES[1:])
@pytest.mark.slow
def test_so_it_does_at_full_size(scene, figures):
    assert regions_and_count(1, input_set=scene, scale="full", batch_size=1) == ([figures],) * 2


@pytest.mark.parametrize("mode", ["inference", "training"])
def test_work_differs_between_scenes_and_repeats_within_one(mode):
    def flops(scene):
        counts = set()
        with loaded_model(NAME, input_set=scene, mode=mode, batch_size=1) as loaded:
            for _ in range(3):
                with FlopCounterMode(display=False) as counter:
                    forward(loaded)
                counts.add(counter.get_total_flops())
        return counts

    (two,), (three,) = flops("two_figures"), flops("three_figures")
    assert three > two


def test_both_scenes_meet_the_same_weights():
    with loaded_model(NAME) as two, loaded_model(NAME, input_set="three_figures") as three:
        torch.testing.assert_close(two.module.state_dict(), three.module.state_dict())


@pytest.mark.parametrize(
    ("scene", "scale", "checksum"),
    [
        (None, "tiny", "ffb5c9b54d64"),
        ("two_figures", "tiny", "ffb5c9b54d64"),
        ("two_figures", "full", "cd956e9c1f78"),
        ("three_figures", "tiny", "d0223ce1172d"),
        ("three_figures", "full", "c8bec48a4dd2"),
    ],
)
def test_a_scene_is_the_same_on_every_machine(scene, scale, checksum):
    with code_and_spec(NAME, input_set=scene, scale=scale) as (code, spec):
        inputs = code.hook("example_inputs", spec)(1)
    content = b"".join(tensor.numpy().tobytes() for tensor in tensors_in(inputs))
    assert hashlib.sha256(content).hexdigest()[:12] == checksum


def test_an_unknown_scene_is_refused_with_the_known_ones():
    with (
        pytest.raises(ValueError, match="'crowd'; there are two_figures, three_figures"),
        loaded_model(NAME, input_set="crowd"),
    ):
        pass


def test_count_refuses_images_that_disagree():
    with code_and_spec(NAME) as (code, spec), pytest.raises(ValueError, match=r"\[2, 1\]"):
        code.hook("count", spec)([{"masks": torch.ones(2)}, {"masks": torch.ones(1)}])
