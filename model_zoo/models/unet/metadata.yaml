description: 5-level U-Net for image segmentation, one image at a time
cost_s: {tiny: 18, full: 40}
default_train_bsize: 1
default_eval_bsize: 1
allow_customize_bsize: false
