description: VoVNet-39 image classifier
cost_s: {tiny: 15, full: 134}
builder: ../_families/timm_classifier.py
requires: [timm]
default_train_bsize: 32
default_eval_bsize: 32
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 128}
params:
  name: vovnet39a
  tiny: {architecture: vovnet, width: 16, layers: 2}
