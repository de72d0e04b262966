description: U-Net for MRI reconstruction (fastMRI)
cost_s: {tiny: 21, full: 120}
builder: ../_families/algoperf_unet.py
default_train_bsize: 4
default_eval_bsize: 4
params:
  full: {side: 320, width: 32, pools: 4}
  tiny: {side: 16, width: 8, pools: 1}
