description: 2-layer LSTM word language model
default_train_bsize: 20
default_eval_bsize: 10
