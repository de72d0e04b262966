description: ViT-S/16 image classifier (ImageNet)
cost_s: {tiny: 28, full: 63}
builder: ../_families/algoperf_vit.py
default_train_bsize: 128
default_eval_bsize: 128
devices:
  cpu: {train_batch_size: 8, eval_batch_size: 8}
params:
  full: {patch: 16, width: 384, heads: 6, depth: 12, classes: 1000}
  tiny: {patch: 8, width: 32, heads: 2, depth: 1, classes: 10}
