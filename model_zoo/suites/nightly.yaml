description: Every model at full size, for speed and accuracy, in both modes
models: ["*"]
settings:
  mode: [inference, training]
  kind: [performance, accuracy]
