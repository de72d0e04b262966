description: ViT-S/16 image classifier
cost_s: {tiny: 16, full: 84}
builder: ../_families/timm_classifier.py
requires: [timm]
default_train_bsize: 32
default_eval_bsize: 32
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 128}
params:
  name: vit_small_patch16_224
  tiny: {img_size: 32, patch_size: 8, embed_dim: 32, depth: 1, num_heads: 2}
