description: A small convolution net learns MNIST
workload: job
builder: ../_code/mnist.py
default_train_bsize: 64
