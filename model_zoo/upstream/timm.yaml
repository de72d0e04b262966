# A model's name is timm's. `tiny` has the options that shrink it; where timm takes none,
# `architecture` names a small network of the same blocks.
every:
  description: One of upstream's timm image models
  builder: ../models/_families/upstream_timm.py
  requires: [timm]
  accuracy_bsize: 8
  adjustments:
    # Where our default for a precision is wider than upstream's one tolerance, ours holds.
    - {when: {test: eval, precision: float32}, tolerance: 1.0e-3}
    - {when: {test: train}, tolerance: 1.0e-2}

models:
  adv_inception_v3:
    batch_size: 128
    params: {tiny: {architecture: inception}}
    adjustments: [{when: {freezing: true}, tolerance: 8.0e-2}]
  beit_base_patch16_224:
    batch_size: 64
    params: &vit {tiny: {img_size: 32, patch_size: 8, embed_dim: 32, depth: 1, num_heads: 2}}
    adjustments: [{when: {test: train}, tolerance: 0.16}]
  convnextv2_nano.fcmae_ft_in22k_in1k:
    batch_size: 128
    params: {tiny: {depths: [1, 1, 1, 1], dims: [8, 16, 16, 32]}}
  deit_base_distilled_patch16_224:
    batch_size: 64
    params: *vit
    adjustments: [{when: {test: train}, tolerance: 8.0e-2}]
  deit_tiny_patch16_224.fb_in1k: {batch_size: 128, params: *vit}
  dm_nfnet_f0:
    batch_size: 128
    params: {tiny: {architecture: nfnet}}
    skip: &not_on_arm [{device: cpu, machine: aarch64, reason: upstream finds it too slow there}]
  ghostnet_100: {batch_size: 512, params: {tiny: {architecture: ghostnet}}}
  inception_v3:
    batch_size: 128
    params: {tiny: {architecture: inception}}
    adjustments: &noisy [{when: {test: train}, tolerance: 4.0e-2}, {noisy_small_tensors: true}]
  mobilenetv2_100:
    batch_size: 128
    params:
      tiny: {architecture: efficientnet, stages: [[ds_r1_k3_s1_c8], [ir_r2_k3_s2_e6_c8]], act: relu6}
    adjustments: [{inductor_config: emulate_precision_casts=True}]
  mobilenetv3_large_100: {batch_size: 512, params: {tiny: {architecture: mobilenetv3}}, adjustments: *noisy}
  mobilevit_s: {batch_size: 64, params: {loss_divisor: 1000, tiny: {architecture: mobilevit}}}
  nfnet_l0: {batch_size: 128, params: {tiny: {architecture: nfnet}}, skip: *not_on_arm}
  repvgg_a2: {batch_size: 128, params: {tiny: {architecture: repvgg}}}
  swin_base_patch4_window7_224:
    batch_size: 64
    params: {tiny: {img_size: 32, window_size: 4, embed_dim: 16, depths: [2, 1], num_heads: [1, 2]}}
  tf_efficientnet_b0:
    batch_size: 128
    params:
      tiny: {architecture: efficientnet, stages: [[ir_r2_k5_s2_e6_c8_se0.25]], act: silu, pad_type: same}
  visformer_small: {batch_size: 128, params: {tiny: {architecture: visformer}}, skip: *not_on_arm}
  vit_base_patch14_dinov2.lvd142m:
    batch_size: 128
    params: *vit
    adjustments: [{inductor_config: emulate_precision_casts=True, noisy_small_tensors: true}]
  vit_base_patch16_siglip_256:
    batch_size: 128
    params: *vit
    adjustments: [{when: {test: train}, tolerance: 8.0e-2}]
