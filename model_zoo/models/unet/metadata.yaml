description: 5-level U-Net for image segmentation, one image at a time
default_train_bsize: 1
default_eval_bsize: 1
allow_customize_bsize: false
