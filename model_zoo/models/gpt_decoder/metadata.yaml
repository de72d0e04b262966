description: 12-layer causal transformer language model
default_train_bsize: 2
default_eval_bsize: 2
