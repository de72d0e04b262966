train_benchmark: true
