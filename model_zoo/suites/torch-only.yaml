description: The models that need only torch, at full size, in both modes
models:
  - algoperf_*
  - dlrm_recommender
  - gpt_decoder
  - lstm_lm
  - residual_cnn
  - transformer_encoder
  - unet
settings:
  mode: [inference, training]
  kind: [performance, accuracy]
