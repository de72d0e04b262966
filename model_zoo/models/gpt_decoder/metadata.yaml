description: 12-layer causal transformer language model
cost_s: {tiny: 25, full: 148}
default_train_bsize: 2
default_eval_bsize: 2
