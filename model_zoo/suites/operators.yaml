description: Single operators over grids of shape, dtype and layout, forward and backward
operators: {tag: short}
settings:
  mode: [inference, training]
  backend: eager
  device: cpu
method:
  time_budget_s: 0.3
