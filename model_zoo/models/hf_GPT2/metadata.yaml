description: GPT-2 (124M) causal language model
cost_s: {tiny: 42, full: 96}
builder: ../_families/hf_language_model.py
requires: [transformers]
default_train_bsize: 4
default_eval_bsize: 1
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 16}
params:
  model: GPT2LMHeadModel
  checkpoint: openai-community/gpt2
  length: {full: 512, tiny: 16}
  tiny:
    vocab_size: 128
    n_embd: 32
    n_layer: 1
    n_head: 2
    bos_token_id: 0
    eos_token_id: 0
