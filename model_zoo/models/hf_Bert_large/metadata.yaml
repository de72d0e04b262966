description: BERT-large masked language model
cost_s: {tiny: 35, full: 132}
builder: ../_families/hf_language_model.py
requires: [transformers]
default_train_bsize: 4
default_eval_bsize: 1
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 4}
params:
  model: BertForMaskedLM
  checkpoint: google-bert/bert-large-uncased
  length: {full: 512, tiny: 16}
  full:
    hidden_size: 1024
    num_hidden_layers: 24
    num_attention_heads: 16
    intermediate_size: 4096
  tiny:
    vocab_size: 128
    hidden_size: 32
    num_hidden_layers: 2
    num_attention_heads: 2
    intermediate_size: 64
