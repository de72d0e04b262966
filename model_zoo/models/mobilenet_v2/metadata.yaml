description: MobileNetV2 image classifier
cost_s: {tiny: 14, full: 26}
builder: ../_families/torchvision_classifier.py
requires: [torchvision]
default_train_bsize: 96
default_eval_bsize: 16
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 128}
params:
  name: mobilenet_v2
  tiny: {architecture: mobilenet_v2, width: 8, expansion: 6}
