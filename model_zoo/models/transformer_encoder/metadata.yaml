description: 12-layer bidirectional transformer with a sentence classifier
cost_s: {tiny: 17, full: 52}
default_train_bsize: 8
default_eval_bsize: 8
