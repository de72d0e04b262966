description: RegNetY-12GF image classifier
cost_s: {tiny: 17, full: 216}
builder: ../_families/timm_classifier.py
requires: [timm]
default_train_bsize: 32
default_eval_bsize: 32
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 32}
params:
  name: regnety_120
  # Left at zero, each block's last scale would hide its branch from the accuracy check.
  options: {zero_init_last: false}
  tiny: {architecture: regnet, width: 16, group_size: 8, se_ratio: 0.25}
