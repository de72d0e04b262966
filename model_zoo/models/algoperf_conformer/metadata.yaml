description: Conformer speech recogniser with a CTC loss (LibriSpeech)
cost_s: {tiny: 47, full: 173}
builder: ../_families/algoperf_conformer.py
default_train_bsize: 32
default_eval_bsize: 32
devices:
  cpu: {train_batch_size: 2, eval_batch_size: 2}
params:
  full: {frames: 2000, mel_bins: 80, vocabulary: 1024, width: 512, heads: 8, depth: 4}
  tiny: {frames: 32, mel_bins: 8, vocabulary: 32, width: 16, heads: 2, depth: 1}
