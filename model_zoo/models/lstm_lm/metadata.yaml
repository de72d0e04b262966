description: 2-layer LSTM word language model
cost_s: {tiny: 24, full: 33}
default_train_bsize: 20
default_eval_bsize: 10
