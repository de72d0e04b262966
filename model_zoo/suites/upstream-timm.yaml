description: Upstream's timm suite, under its names, sizes and tolerances
models:
  - adv_inception_v3
  - beit_base_patch16_224
  - convnextv2_nano.fcmae_ft_in22k_in1k
  - deit_base_distilled_patch16_224
  - deit_tiny_patch16_224.fb_in1k
  - dm_nfnet_f0
  - ghostnet_100
  - inception_v3
  - mobilenetv2_100
  - mobilenetv3_large_100
  - mobilevit_s
  - nfnet_l0
  - repvgg_a2
  - swin_base_patch4_window7_224
  - tf_efficientnet_b0
  - visformer_small
  - vit_base_patch14_dinov2.lvd142m
  - vit_base_patch16_siglip_256
