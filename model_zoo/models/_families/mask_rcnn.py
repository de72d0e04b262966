"""Mask R-CNN with a ResNet-50 feature pyramid, on scenes that hold a known number of figures.

Seeded weights recognise nothing, so no picture can make them find two objects or three. Instead
the input set's declared count sets how many regions the detector keeps: see `keep_detections`.
Pretrained weights find what they find.
"""

from typing import Any

import torch
from torch import nn
from torchvision import models, ops
from torchvision.models.detection import MaskRCNN, faster_rcnn, mask_rcnn
from torchvision.models.detection.anchor_utils import AnchorGenerator

from .batch_norms import calibrated
from .scenes import PERSON, draw

PICTURE_SIZES = {"full": (480, 640), "tiny": (48, 64)}
# Below this score, real weights report many faint guesses that nobody would count.
SURE = 0.5


def _note_regions(mask_head: Any, inputs: tuple[torch.Tensor]) -> None:
    mask_head.regions = len(inputs[0])


class Detector(nn.Module):
    """Takes the same inputs in both modes, though only training uses the targets."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        model.roi_heads.mask_head.register_forward_pre_hook(_note_regions)

    def forward(
        self, images: torch.Tensor, targets: list[dict[str, torch.Tensor]] | None = None
    ) -> Any:
        if not self.training:
            return self.model(list(images))
        losses = self.model(list(images), targets)
        per_image = self.model.roi_heads.mask_head.regions // len(images)
        return {**losses, "loss": sum(losses.values()), "detections": per_image}


def keep_detections(detector: Detector, detections: int) -> None:
    """Makes exactly this many regions of each image reach the mask head.

    Inference drops the score threshold and keeps the best-scoring boxes. Training samples that
    many foreground regions; it always has enough, because the true boxes are among them.
    """
    heads = detector.model.roi_heads
    heads.score_thresh, heads.detections_per_img = 0.0, detections
    # The sampler rounds its share down.
    sampler = heads.fg_bg_sampler
    sampler.positive_fraction = (detections + 0.5) / sampler.batch_size_per_image


def _full() -> Any:
    return models.detection.maskrcnn_resnet50_fpn(weights=None, weights_backbone=None)


def _tiny() -> Any:
    width, classes, (height, picture_width) = 8, 3, PICTURE_SIZES["tiny"]
    backbone: Any = ops.Conv2dNormActivation(3, width, 7, stride=8)
    return MaskRCNN(
        backbone,
        min_size=height,
        max_size=picture_width,
        rpn_anchor_generator=AnchorGenerator(sizes=((24,),), aspect_ratios=((1.0, 2.0),)),
        rpn_post_nms_top_n_train=16,
        rpn_post_nms_top_n_test=16,
        rpn_batch_size_per_image=16,
        box_batch_size_per_image=8,
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], output_size=2, sampling_ratio=2),
        box_head=faster_rcnn.TwoMLPHead(width * 2**2, 2 * width),
        box_predictor=faster_rcnn.FastRCNNPredictor(2 * width, classes),
        mask_roi_pool=ops.MultiScaleRoIAlign(["0"], output_size=4, sampling_ratio=2),
        mask_head=mask_rcnn.MaskRCNNHeads(width, [width], dilation=1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(width, width, classes),
    )


def build(scale: str, detections: int | None, pretrained: bool) -> nn.Module:
    if pretrained:
        return Detector(
            models.detection.maskrcnn_resnet50_fpn(weights="DEFAULT", box_score_thresh=SURE)
        )
    if not detections:
        raise ValueError("under seeded weights, the input set must declare 1 or more `detections`")
    detector = Detector(_full() if scale == "full" else _tiny())
    keep_detections(detector, detections)
    # Always on the same scene, so that every input set meets the same weights.
    picture = detector.model.transform.normalize(draw(None, *PICTURE_SIZES[scale])[0])
    calibrated(detector.model.backbone, picture[None])
    return detector


def example_inputs(
    batch_size: int, scale: str, input_set: str | None
) -> tuple[torch.Tensor, list[dict[str, torch.Tensor]]]:
    picture, masks = draw(input_set, *PICTURE_SIZES[scale])
    target = {
        "boxes": ops.masks_to_boxes(masks),
        "labels": torch.full((len(masks),), PERSON),
        "masks": masks.to(torch.uint8),
    }
    return picture.repeat(batch_size, 1, 1, 1), [dict(target) for _ in range(batch_size)]


def count(output: Any) -> int:
    """Returns how many detections of each image reached the mask head."""
    if isinstance(output, dict):
        return int(output["detections"])
    counts = [len(found["masks"]) for found in output]
    if len(set(counts)) != 1:
        raise ValueError(f"the images have different numbers of detections: {counts}")
    return counts[0]
