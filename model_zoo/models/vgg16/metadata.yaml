description: VGG-16 image classifier
cost_s: {tiny: 12, full: 39}
builder: ../_families/torchvision_classifier.py
requires: [torchvision]
default_train_bsize: 64
default_eval_bsize: 4
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 8}
params:
  name: vgg16
  tiny: {architecture: vgg, width: 8, hidden: 32}
