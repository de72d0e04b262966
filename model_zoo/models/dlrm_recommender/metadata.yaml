description: DLRM-style click predictor with 26 embedding tables
cost_s: {tiny: 11, full: 16}
default_train_bsize: 1024
default_eval_bsize: 1024
