description: ShuffleNetV2 1.0x image classifier
cost_s: {tiny: 19, full: 40}
builder: ../_families/torchvision_classifier.py
requires: [torchvision]
default_train_bsize: 128
default_eval_bsize: 64
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 128}
params:
  name: shufflenet_v2_x1_0
  tiny: {architecture: shufflenet, width: 16}
