description: Two processes train one set of shared parameters on MNIST, without locks
workload: job
builder: ../_code/hogwild.py
default_train_bsize: 64
params: {processes: 2}
