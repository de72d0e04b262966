description: Encoder-decoder transformer for translation (WMT)
cost_s: {tiny: 42, full: 122}
builder: ../_families/algoperf_transformer.py
default_train_bsize: 16
default_eval_bsize: 16
devices:
  cpu: {train_batch_size: 2, eval_batch_size: 2}
params:
  full: {vocabulary: 32000, length: 256, width: 1024, heads: 16, hidden: 1024, depth: 6}
  tiny: {vocabulary: 128, length: 16, width: 32, heads: 2, hidden: 32, depth: 1}
