description: ResNeSt-14 image classifier
cost_s: {tiny: 34, full: 104}
builder: ../_families/timm_classifier.py
requires: [timm]
default_train_bsize: 32
default_eval_bsize: 32
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 256}
params:
  name: resnest14d
  # Left at zero, each block's last scale would hide its branch from the accuracy check.
  options: {zero_init_last: false}
  tiny: {architecture: resnest, width: 32, radix: 2}
