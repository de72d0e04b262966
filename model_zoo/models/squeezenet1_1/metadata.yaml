description: SqueezeNet 1.1 image classifier
cost_s: {tiny: 14, full: 22}
builder: ../_families/torchvision_classifier.py
requires: [torchvision]
default_train_bsize: 32
default_eval_bsize: 16
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 256}
params:
  name: squeezenet1_1
  tiny: {architecture: squeezenet, width: 16}
