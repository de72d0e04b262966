description: Stable Diffusion 2's denoiser, one image at a time
cost_s: {tiny: 59, full: 494}
builder: ../_families/diffusion_unet.py
requires: [diffusers]
default_train_bsize: 1
default_eval_bsize: 1
allow_customize_bsize: false
# As in TorchBench. The batch size is fixed, so this entry is ignored.
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 32}
params:
  text_length: {full: 77, tiny: 4}
  full:
    sample_size: 96
    in_channels: 4
    attention_head_dim: [5, 10, 20, 20]
    cross_attention_dim: 1024
    use_linear_projection: true
  tiny:
    sample_size: 8
    in_channels: 4
    attention_head_dim: 2
    cross_attention_dim: 16
    use_linear_projection: true
    block_out_channels: [16]
    layers_per_block: 1
    norm_num_groups: 2
    down_block_types: [CrossAttnDownBlock2D]
    mid_block_type: null
    up_block_types: [UpBlock2D]
