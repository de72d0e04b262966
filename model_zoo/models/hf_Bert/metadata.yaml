description: BERT-base masked language model
cost_s: {tiny: 39, full: 70}
builder: ../_families/hf_language_model.py
requires: [transformers]
default_train_bsize: 4
default_eval_bsize: 1
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 8}
params:
  model: BertForMaskedLM
  checkpoint: google-bert/bert-base-uncased
  length: {full: 512, tiny: 16}
  tiny:
    vocab_size: 128
    hidden_size: 32
    num_hidden_layers: 1
    num_attention_heads: 2
    intermediate_size: 64
