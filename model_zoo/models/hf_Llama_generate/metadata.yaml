description: Greedy decoding with a key-value cache, at the size of TinyLlama-1.1B
cost_s: {tiny: 47, full: 271}
builder: ../_families/hf_generation.py
requires: [transformers]
default_eval_bsize: 1
not_implemented:
  - test: train
    reason: choosing tokens has no gradient, and hf_Llama trains the same network
params:
  model: LlamaForCausalLM
  checkpoint: TinyLlama/TinyLlama_v1.1
  length: {full: 128, tiny: 16}
  new_tokens: {full: 32, tiny: 4}
  full:
    hidden_size: 2048
    intermediate_size: 5632
    num_hidden_layers: 22
    num_attention_heads: 32
    num_key_value_heads: 4
  tiny:
    vocab_size: 128
    hidden_size: 32
    intermediate_size: 64
    num_hidden_layers: 1
    num_attention_heads: 4
    num_key_value_heads: 2
