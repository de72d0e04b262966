description: Llama causal language model, at the size of TinyLlama-1.1B
cost_s: {tiny: 37, full: 322}
builder: ../_families/hf_language_model.py
requires: [transformers]
default_train_bsize: 1
default_eval_bsize: 1
params:
  model: LlamaForCausalLM
  checkpoint: TinyLlama/TinyLlama_v1.1
  length: {full: 512, tiny: 16}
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
