description: Whisper-tiny encoder that classifies 30 seconds of audio
cost_s: {tiny: 34, full: 128}
builder: ../_families/hf_audio_classifier.py
requires: [transformers]
default_eval_bsize: 8
devices:
  NVIDIA A100-SXM4-40GB: {eval_batch_size: 8}
params:
  model: WhisperForAudioClassification
  checkpoint: openai/whisper-tiny
  tiny:
    num_mel_bins: 8
    max_source_positions: 16
    d_model: 32
    encoder_layers: 1
    encoder_attention_heads: 2
    encoder_ffn_dim: 64
    classifier_proj_size: 16
