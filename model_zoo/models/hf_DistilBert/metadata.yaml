description: DistilBERT-base masked language model
cost_s: {tiny: 30, full: 62}
builder: ../_families/hf_language_model.py
requires: [transformers]
default_train_bsize: 8
default_eval_bsize: 1
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 16}
params:
  model: DistilBertForMaskedLM
  checkpoint: distilbert/distilbert-base-uncased
  length: {full: 512, tiny: 16}
  tiny:
    vocab_size: 128
    dim: 32
    n_layers: 1
    n_heads: 2
    hidden_dim: 64
