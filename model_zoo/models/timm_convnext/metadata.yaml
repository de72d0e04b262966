description: ConvNeXt-T image classifier
cost_s: {tiny: 27, full: 127}
builder: ../_families/timm_classifier.py
requires: [timm]
default_train_bsize: 32
default_eval_bsize: 32
params:
  name: convnext_tiny
  # Left at 1e-6, each block's layer scale would hide its branch from the accuracy check.
  options: {ls_init_value: 0.5}
  tiny: {depths: [1, 0, 0, 0], dims: [16, 16, 16, 16]}
