description: A Transformer word language model learns WikiText-2
workload: job
builder: ../_code/word_language_model.py
default_train_bsize: 20
params: {network: transformer}
