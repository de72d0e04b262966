description: Six tiny models, to show quickly that everything works
models: [dlrm_recommender, gpt_decoder, lstm_lm, residual_cnn, transformer_encoder, unet]
settings:
  scale: tiny
method:
  time_budget_s: 2
