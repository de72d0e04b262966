description: ResNet-50 image classifier
cost_s: {tiny: 18, full: 89}
builder: ../_families/torchvision_classifier.py
requires: [torchvision]
default_train_bsize: 32
default_eval_bsize: 32
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 64}
params:
  name: resnet50
  tiny: {architecture: resnet, block: Bottleneck, width: 32, depth: 1}
