description: EfficientNet-B0 image classifier
cost_s: {tiny: 28, full: 109}
builder: ../_families/timm_classifier.py
requires: [timm]
default_train_bsize: 32
default_eval_bsize: 64
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 128}
params:
  name: efficientnet_b0
  tiny:
    architecture: efficientnet
    stages: [[ir_r1_k5_s1_e6_c8_se0.25]]
    stem_size: 8
    num_features: 32
