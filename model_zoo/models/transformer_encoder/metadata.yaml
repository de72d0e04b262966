description: 12-layer bidirectional transformer with a sentence classifier
default_train_bsize: 8
default_eval_bsize: 8
