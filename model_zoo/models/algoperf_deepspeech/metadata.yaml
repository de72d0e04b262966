description: DeepSpeech recogniser with a CTC loss (LibriSpeech)
cost_s: {tiny: 18, full: 83}
builder: ../_families/algoperf_deepspeech.py
default_train_bsize: 32
default_eval_bsize: 32
devices:
  cpu: {train_batch_size: 2, eval_batch_size: 2}
params:
  full: {frames: 2000, mel_bins: 80, vocabulary: 1024, width: 512, lstm_layers: 6, dense_layers: 3}
  tiny: {frames: 32, mel_bins: 8, vocabulary: 32, width: 16, lstm_layers: 2, dense_layers: 1}
