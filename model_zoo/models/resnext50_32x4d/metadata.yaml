description: ResNeXt-50 (32x4d) image classifier
cost_s: {tiny: 17, full: 38}
builder: ../_families/torchvision_classifier.py
requires: [torchvision]
default_train_bsize: 8
default_eval_bsize: 8
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 64}
params:
  name: resnext50_32x4d
  tiny: {architecture: resnet, block: Bottleneck, width: 32, depth: 1, groups: 4, base_width: 32}
