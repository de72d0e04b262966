description: ResNet-18 image classifier
cost_s: {tiny: 16, full: 23}
builder: ../_families/torchvision_classifier.py
requires: [torchvision]
default_train_bsize: 16
default_eval_bsize: 8
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 256}
params:
  name: resnet18
  tiny: {architecture: resnet, block: BasicBlock, width: 16, depth: 1}
