description: BART-base sequence-to-sequence model
cost_s: {tiny: 38, full: 93}
builder: ../_families/hf_language_model.py
requires: [transformers]
default_train_bsize: 4
default_eval_bsize: 1
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 8}
params:
  model: BartForConditionalGeneration
  checkpoint: facebook/bart-base
  length: {full: 512, tiny: 16}
  full:
    d_model: 768
    encoder_layers: 6
    decoder_layers: 6
    encoder_attention_heads: 12
    decoder_attention_heads: 12
    encoder_ffn_dim: 3072
    decoder_ffn_dim: 3072
  tiny:
    vocab_size: 128
    max_position_embeddings: 16
    d_model: 32
    encoder_layers: 1
    decoder_layers: 1
    encoder_attention_heads: 2
    decoder_attention_heads: 2
    encoder_ffn_dim: 64
    decoder_ffn_dim: 64
