# The part of upstream's Hugging Face suite that generates, from real weights. `class` is for the
# tiny scale, which needs no download.
every:
  description: One of upstream's generating models, from the Hugging Face hub
  builder: ../models/_families/upstream_hub.py
  requires: [transformers]
  batch_size: 1
  allow_customize_bsize: false
  not_implemented: [{test: train, reason: it only generates}]
  adjustments: [{when: {precision: float32}, tolerance: 1.0e-3}]

models:
  Qwen/Qwen3-0.6B:
    params: {class: Qwen3ForCausalLM}
    skip: &not_on_a_cpu
      - {device: cpu, scale: full, reason: upstream leaves it out on a CPU; --only runs it}
  google/gemma-2-2b: {params: {class: Gemma2ForCausalLM}, skip: *not_on_a_cpu}
  google/gemma-3-4b-it:
    params: {class: Gemma3ForCausalLM}
    skip: &too_large [{test: eval, reason: upstream finds it too large; --only runs it}]
  meta-llama/Llama-3.2-1B: {params: {class: LlamaForCausalLM}, skip: *not_on_a_cpu}
  mistralai/Mistral-7B-Instruct-v0.3: {params: {class: MistralForCausalLM}, skip: *too_large}
  openai/gpt-oss-20b:
    params: {class: GptOssForCausalLM, tiny: {num_local_experts: 4, num_experts_per_tok: 2}}
    skip: *too_large
  openai/whisper-tiny:
    params:
      class: WhisperForConditionalGeneration
      tiny: {max_source_positions: 8, max_target_positions: 16, num_mel_bins: 8}
