description: MobileNetV3-Large image classifier
cost_s: {tiny: 29, full: 51}
builder: ../_families/torchvision_classifier.py
requires: [torchvision]
default_train_bsize: 32
default_eval_bsize: 32
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 128}
params:
  name: mobilenet_v3_large
  tiny: {architecture: mobilenet_v3, width: 8, expanded: 32}
