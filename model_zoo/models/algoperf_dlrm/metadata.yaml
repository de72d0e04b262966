description: DLRM-small click predictor with one hashed table (Criteo)
cost_s: {tiny: 16, full: 38}
builder: ../_families/algoperf_dlrm.py
default_train_bsize: 32768
default_eval_bsize: 32768
devices:
  cpu: {train_batch_size: 2048, eval_batch_size: 2048}
params:
  full: {rows: 4194304, bottom: [512, 256, 128], top: [1024, 1024, 512, 256]}
  tiny: {rows: 256, bottom: [16], top: [32]}
