description: Whole training jobs, for setting one PyTorch release beside another
models: [mnist, mnist_hogwild, wlm_lstm, wlm_transformer]
