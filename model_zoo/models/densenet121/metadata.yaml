description: DenseNet-121 image classifier
cost_s: {tiny: 34, full: 181}
builder: ../_families/torchvision_classifier.py
requires: [torchvision]
default_train_bsize: 256
default_eval_bsize: 64
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 64}
  cpu: {train_batch_size: 32}
params:
  name: densenet121
  tiny: {architecture: densenet, growth_rate: 8, block_config: [2], num_init_features: 16, bn_size: 2}
