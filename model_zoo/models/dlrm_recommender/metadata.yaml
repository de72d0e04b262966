description: DLRM-style click predictor with 26 embedding tables
default_train_bsize: 1024
default_eval_bsize: 1024
