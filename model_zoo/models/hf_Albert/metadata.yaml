description: ALBERT-base v2 masked language model
cost_s: {tiny: 41, full: 77}
builder: ../_families/hf_language_model.py
requires: [transformers]
default_train_bsize: 8
default_eval_bsize: 1
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 16}
params:
  model: AlbertForMaskedLM
  checkpoint: albert/albert-base-v2
  length: {full: 512, tiny: 16}
  full:
    hidden_size: 768
    num_attention_heads: 12
    intermediate_size: 3072
  tiny:
    vocab_size: 128
    hidden_size: 32
    num_hidden_layers: 2
    num_attention_heads: 2
    intermediate_size: 64
    embedding_size: 16
