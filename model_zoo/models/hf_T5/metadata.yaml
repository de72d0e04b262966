description: T5-small sequence-to-sequence model
cost_s: {tiny: 54, full: 120}
builder: ../_families/hf_language_model.py
requires: [transformers]
default_train_bsize: 8
default_eval_bsize: 1
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 4}
params:
  model: T5ForConditionalGeneration
  checkpoint: google-t5/t5-small
  length: {full: 1024, tiny: 16}
  tiny:
    vocab_size: 128
    d_model: 32
    d_kv: 16
    d_ff: 64
    num_layers: 1
    num_heads: 2
